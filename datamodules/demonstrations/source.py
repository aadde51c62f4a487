"""Where a run's demonstrations come from."""

from dataclasses import dataclass
from typing import Literal

from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.datamodules.demonstrations.columns import Columns


@dataclass
class DemonstrationSource:
    """Where ranked episodes come from. Steps are the demonstrator's env steps.

    Args:
        source: `checkpoints` of one run, where later is better. One policy with `noise`, where less is
            better. Or your own `files`.
        path: For `checkpoints`, a run folder. For `noise`, a run folder or a checkpoint. For `files`, a
            recording, a folder of them or a Minari dataset. Null trains a demonstrator first.
        demonstrator: Config sections that the demonstrator's run lays over this one's, which it takes
            without the reward model. For example {"run": {"total_steps": 200000}}.
        first: The step of the first checkpoint.
        last: The step of the last one. Null goes on to the run's end.
        stride: Steps between checkpoints. Null takes every one that was kept.
        noise_levels: Probabilities of swapping an action for a random one.
        episodes: Episodes from each checkpoint or noise level.
        rank_by: `order` ranks recorded episodes by their checkpoint or noise level. `return` ranks each
            by its true return, as a stand-in for a person who watches them.
        columns: Those of `files` that are tables.
    """

    source: Literal["checkpoints", "noise", "files"] = "checkpoints"
    path: str | None = None
    # The parser would build any class that it found under `Any`.
    demonstrator: dict | None = None  # type: ignore[type-arg]
    first: int = 0
    last: int | None = None
    stride: int | None = None
    noise_levels: tuple[float, ...] = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
    episodes: int = 4
    rank_by: Literal["order", "return"] = "order"
    columns: Columns | None = None

    def __post_init__(self) -> None:
        require_positive(episodes=self.episodes, stride=self.stride)
        require_non_negative(first=self.first)
        require(
            self.last is None or self.last > self.first,
            f"demonstrations.last must be above first, {self.first}",
        )
        for level in self.noise_levels:
            require_fraction(noise_levels=level)
        require(len(set(self.noise_levels)) > 1, "noise_levels needs at least two different levels")
        require(self.path or self.source != "files", "demonstrations from files need demonstrations.path")
        require(
            self.rank_by == "order" or self.source != "files",
            "files are ranked by their ranking.csv, or else by their returns: set rank_by to order",
        )
