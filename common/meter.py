"""Running means of metrics, between two lines of the log."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rollforge.common.ranks import gather

Totals = dict[str, tuple[float, int]]


class Meter:
    def __init__(self) -> None:
        self._totals: Totals = {}
        self._unread: list[tuple[str, Tensor, int]] = []

    @property
    def totals(self) -> Totals:
        """The sum and the count, by name: the meter's whole state."""
        if self._unread:
            unread, self._unread = self._unread, []
            values = torch.stack([value for _, value, _ in unread]).tolist()
            for (name, _, count), value in zip(unread, values, strict=True):
                self.add({name: value}, count)
        return self._totals

    @totals.setter
    def totals(self, totals: Totals) -> None:
        self._totals = totals

    def add(self, metrics: Mapping[str, float | Tensor], count: int = 1) -> None:
        """Record metrics that are each a mean over `count` samples. Those on a device are read later."""
        for name, value in metrics.items():
            if isinstance(value, Tensor) and not value.is_cpu:
                self._unread.append((name, value.detach().reshape(()).to(torch.float64, copy=True), count))
            else:
                total, seen = self._totals.get(name, (0.0, 0))
                self._totals[name] = (total + float(value) * count, seen + count)

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.totals.items()}

    def drain(self) -> "Meter":
        """Return the totals over all ranks, and start afresh. Every rank must call this."""
        joined = Meter()
        for totals in gather(self.totals):
            for name, (total, count) in totals.items():
                joined.add({name: total / count}, count)
        self.totals = {}
        return joined
