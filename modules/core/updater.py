"""Runs one gradient step, eagerly or as a compiled graph, and averages its metrics."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from rollforge.common.meter import Meter
from rollforge.modules.compile.step import Compiled

Update = Callable[..., dict[str, Tensor]]
Names = tuple[str, ...]


class Updater:
    """Calls `update(**tensors)`: plain autograd code that steps `Adam` and returns scalar metrics.

    Args:
        update: The gradient step. `Compiled` says what it may do.
        state: Returns every other tensor that the step reads or writes.
        compiled: False runs `update` as it is.
    """

    def __init__(self, update: Update, state: Callable[[], Iterable[Tensor]], compiled: bool) -> None:
        self._update, self.step = update, Compiled("update", self._run, state, compiled)
        self._metrics: dict[Names, list[Tensor]] = defaultdict(list)

    @property
    def compiled(self) -> bool:
        return self.step.enabled

    def __call__(self, **tensors: Any) -> None:
        for names, values in self.step(**tensors).items():
            self._metrics[names].append(values)

    def _run(self, **tensors: Any) -> dict[Names, Tensor]:
        with torch.enable_grad():
            metrics = self._update(**tensors)
        return {tuple(metrics): torch.stack([value.detach().float() for value in metrics.values()])}

    def drain(self) -> tuple[dict[str, float], int]:
        """Return the mean metrics since the last call, and how many steps they cover."""
        meter, count = Meter(), 0
        for names, steps in self._metrics.items():
            meter.add(dict(zip(names, torch.stack(steps).mean(0).tolist(), strict=True)), len(steps))
            count += len(steps)
        self._metrics.clear()
        return meter.means(), count
