"""DDPG's observation normaliser, as in hindsight experience replay (Andrychowicz et al. 2017)."""

import torch
from torch import Tensor

from rollforge.modules.networks.normalizer import RunningMoments


class ClippedNormalizer(RunningMoments):
    """Clips the first `size` inputs, standardises them, and clips again. The others pass unchanged."""

    def __init__(self, size: int, raw_limit: float | None, min_std: float, limit: float) -> None:
        super().__init__(size)
        self._size = size
        self._raw_limit = raw_limit
        self._min_std = min_std
        self._limit = limit

    def _clipped(self, inputs: Tensor) -> Tensor:
        values = inputs[..., : self._size]
        return values.clamp(-self._raw_limit, self._raw_limit) if self._raw_limit else values

    def update(self, samples: Tensor) -> None:
        if self._size:
            super().update(self._clipped(samples))

    def forward(self, inputs: Tensor) -> Tensor:
        if not self._size:
            return inputs
        standard = (self._clipped(inputs) - self.shift) / self.scale.clamp(min=self._min_std)
        return torch.cat([standard.clamp(-self._limit, self._limit), inputs[..., self._size :]], dim=-1)
