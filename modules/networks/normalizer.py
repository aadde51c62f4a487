"""Running statistics that are part of the module, and so of every checkpoint."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from rollforge.common.ranks import sum_over_ranks
from rollforge.envs.spaces.groups import Group, places, vector_size

_RESOLUTION = 1e-6
_TINY = 1e-30
"""Dividing by less could overflow float32."""


class RunningMoments(nn.Module):
    """The mean and population variance of all samples so far, over all ranks.

    `shift` and `scale` are the mean and standard deviation in float32, ready for use. No prior or epsilon
    enters them, since either would have a unit. Samples that have all been 0 have a scale of 1.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    frozen = False
    """Whether `update` leaves the statistics as they are."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))

    @torch.no_grad()
    def update(self, samples: Tensor) -> None:
        """Merge in samples, [..., *shape]. Every rank must call this."""
        if self.frozen or not self.mean.numel():
            return
        offsets = samples.reshape(-1, *self.mean.shape).double() - self.mean
        sums = torch.stack(
            [torch.full_like(self.mean, len(offsets)), offsets.sum(0), offsets.square().sum(0)]
        )
        added, first, second = sum_over_ranks(sums)
        total = (self.count + added.flatten()[0]).clamp(min=1.0)
        self.variance.copy_((self.variance * self.count + second) / total - (first / total).square())
        self.mean.add_(first / total)
        self.count.copy_(total)
        self.shift.copy_(self.mean)
        self.refresh_scale()

    def standard_deviation(self) -> Tensor:
        """Return the standard deviation, but no less than float32 can tell from the mean."""
        return torch.maximum(self.variance, (_RESOLUTION * self.mean).square()).sqrt()

    def refresh_scale(self) -> None:
        deviation = self.standard_deviation().float()
        self.scale.copy_(deviation.masked_fill(deviation < _TINY, 1.0))


class ObservationNormalizer(RunningMoments):
    """Standardises observations. It changes only in `update`.

    It clips the result to ±10 or, given `scale_limits`, keeps its standard deviation within them.
    """

    def __init__(self, size: int, scale_limits: tuple[float, float] | None = None) -> None:
        super().__init__(size)
        self._scale_limits = scale_limits

    def forward(self, observation: Tensor) -> Tensor:
        if self._scale_limits:
            return (observation - self.shift) / self.scale.clamp(*self._scale_limits)
        return ((observation - self.shift) / self.scale).clamp(-10.0, 10.0)


class _OfSomeGroups(ObservationNormalizer):
    """Standardises the groups in `vectors`, and passes on the others. Those at the end may be missing."""

    def __init__(
        self, groups: Sequence[Group], vectors: Sequence[Group], scale_limits: tuple[float, float] | None
    ) -> None:
        super().__init__(vector_size(vectors), scale_limits)
        self._groups, self._places = groups, places(groups)
        self._vectors = vectors

    def _select(self, observation: Tensor) -> Tensor:
        return torch.cat([observation[..., self._places[group.name]] for group in self._vectors], dim=-1)

    def update(self, samples: Tensor) -> None:
        super().update(self._select(samples))

    def forward(self, observation: Tensor) -> Tensor:
        standard = iter(super().forward(self._select(observation)).split([x.size for x in self._vectors], -1))
        parts = [
            next(standard) if x in self._vectors else observation[..., self._places[x.name]]
            for x in self._groups
        ]
        return torch.cat(parts, dim=-1)


def observation_normalizer(
    groups: Sequence[Group],
    wanted: bool,
    scale_limits: tuple[float, float] | None = None,
    unscaled: Collection[str] = (),
) -> nn.Module:
    """Return what standardises all groups but the images, and those that `unscaled` names."""
    vectors = [group for group in groups if not (group.is_image or group.name in unscaled)]
    if not (wanted and vector_size(vectors)):
        return nn.Identity()
    if len(vectors) < len(groups):
        return _OfSomeGroups(groups, vectors, scale_limits)
    return ObservationNormalizer(vector_size(vectors), scale_limits)


class PixelNormalizer(RunningMoments):
    """Standardises each pixel, so that a fixed background vanishes and a small sprite stands out."""

    _CLIP, _SAMPLES = 5.0, 64

    def __init__(self, size: int, least_spread: float = 16.0) -> None:
        super().__init__(size)
        self._least_spread = least_spread

    def observe(self, images: Tensor) -> None:
        """Merge in an even sample of a chunk's images."""
        rows = images.flatten(0, -2)
        self.update(rows[:: max(1, len(rows) // self._SAMPLES)])

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.shift) / self.scale.clamp(min=self._least_spread)).clamp(
            -self._CLIP, self._CLIP
        )


class Standardizer(nn.Module):
    """Statistics that are refitted from scratch, where `RunningMoments` accumulates."""

    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def fit(self, rows: Tensor) -> None:
        """Fit the rows of all ranks, [N, size]."""
        count = sum_over_ranks(rows.new_full((), len(rows), dtype=torch.float64))
        self.shift.copy_(sum_over_ranks(rows.sum(0, dtype=torch.float64)) / count)
        std = (sum_over_ranks((rows - self.shift).square().sum(0, dtype=torch.float64)) / count).sqrt()
        self.scale.copy_(std.masked_fill(std < 1e-12, 1.0))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.shift) / self.scale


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
