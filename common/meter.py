"""Running means of metrics, between two lines of the log."""

from collections.abc import Mapping

from rollforge.common.ranks import gather


class Meter:
    def __init__(self) -> None:
        self.totals: dict[str, tuple[float, int]] = {}
        """The sum and the count, by name: the meter's whole state."""

    def add(self, metrics: Mapping[str, float], count: int = 1) -> None:
        """Record metrics that are each a mean over `count` samples."""
        for name, value in metrics.items():
            total, seen = self.totals.get(name, (0.0, 0))
            self.totals[name] = (total + float(value) * count, seen + count)

    def means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.totals.items()}

    def drain(self) -> dict[str, float]:
        """Return the means over all ranks, and start afresh. Every rank must call this."""
        joined = Meter()
        for totals in gather(self.totals):
            for name, (total, count) in totals.items():
                joined.add({name: total / count}, count)
        self.totals = {}
        return joined.means()
