"""Which of a table's columns hold what."""

import difflib
import fnmatch
import re
from dataclasses import dataclass
from pathlib import Path

from rollforge.common.errors import RollforgeError, require
from rollforge.datamodules.demonstrations.flat import DONES, FIELDS, NUMBERS, STARTS, TERMINALS, TIMEOUTS

VECTORS = ("next_observations", "observations", "actions")
_USUAL = {
    **{role: FIELDS[role] for role in VECTORS},
    "reward": FIELDS["rewards"],
    "episode": NUMBERS,
    "time": ("step", "timestep", "time_step"),
    "terminated": TERMINALS,
    "truncated": (*TIMEOUTS, "is_last"),
    "done": DONES,
    "first": STARTS,
}
"""What each role's column is called where the settings do not name it."""


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _in_order(names: list[str]) -> list[str]:
    """Put `x_2` before `x_10`. Names that differ by more than a number keep the table's order."""
    if len({re.sub(r"\d+", "", name) for name in names}) > 1:
        return names
    return sorted(names, key=lambda name: [*map(int, re.findall(r"\d+", name))])


@dataclass
class Columns:
    """The columns of a CSV or Parquet table. Null looks for a usual name, such as `obs_0` or `reward`.

    Args:
        observations: What was seen before each action, in order. A name may be a pattern, as `sensor_*` is.
        actions: What was done.
        reward: What that earned.
        episode: What tells episodes apart, such as a shop's name. Their rows may be interleaved.
        time: A number or a date that rises evenly within an episode. It puts rows in order, and shows gaps.
        terminated: Whether the task ended with this step, so that nothing more can be earned.
        truncated: Whether the episode was only cut short after this step.
        next_observations: What was seen after each action. Without them, that is in the next row.
        time_format: How dates are written, such as `%d/%m/%Y`. Null finds it, unless it is ambiguous.
        cut_at_gaps: Begin another episode after a gap in `time`. Otherwise a gap is refused.
    """

    observations: list[str] | str | None = None
    actions: list[str] | str | None = None
    reward: str | None = None
    episode: str | None = None
    time: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    next_observations: list[str] | str | None = None
    time_format: str | None = None
    cut_at_gaps: bool = False

    def _named(self, role: str) -> list[str]:
        names = getattr(self, role, None) or []
        return [names] if isinstance(names, str) else names

    @staticmethod
    def _matches(wanted: str, header: list[str]) -> list[str]:
        exact = [name for name in header if name == wanted]
        loose = [name for name in header if _plain(name) == _plain(wanted)]
        patterned = [name for name in header if name and fnmatch.fnmatchcase(_plain(name), _plain(wanted))]
        return exact or loose or _in_order(patterned)

    @staticmethod
    def _usual(role: str, header: list[str]) -> list[str]:
        entry = r"([_./\[\d].*)?" if role in VECTORS else ""
        for alias in _USUAL[role]:
            names = [name for name in header if re.fullmatch(alias + entry, _plain(name))]
            if names := [name for name in names if not _plain(name).startswith("action_mask")]:
                return _in_order(names)
        return []

    def score(self, header: list[str]) -> int:
        """Return how many of the wanted names a row has, by which the header is told from a title."""
        return sum(
            sum(bool(self._matches(name, header)) for name in self._named(role))
            or bool(self._usual(role, header))
            for role in _USUAL
        )

    def find(self, header: list[str], path: Path) -> dict[str, list[str]]:
        """Return the columns of each role that the table has, or name one that is missing."""
        found: dict[str, list[str]] = {role: [] for role in _USUAL}
        for role in _USUAL:
            for name in self._named(role):
                if not (matches := self._matches(name, header)):
                    nearest = difflib.get_close_matches(name, header, n=1)
                    hint = f"did you mean {nearest[0]}?" if nearest else f"it has {', '.join(header)[:300]}"
                    raise RollforgeError(f"{path} has no column {name}, which columns.{role} names: {hint}")
                found[role] += matches
        taken = {name for names in found.values() for name in names}
        for role in (each for each in _USUAL if not found[each]):
            free = [name for name in header if name not in taken or role in ("episode", "time")]
            found[role] = self._usual(role, free)
        require(
            found["observations"],
            f"{path} has the columns {', '.join(header)[:300]}: name yours in columns.observations, "
            "columns.actions and columns.reward",
        )
        for role, names in found.items():
            repeated = [name for name in names if header.count(name) > 1]
            require(not repeated, f"{path} has several columns called {', '.join(repeated[:1])}")
            require(
                role in VECTORS or len(names) < 2, f"{path}: {role} is one column, not {', '.join(names)}"
            )
        return {role: names for role, names in found.items() if names}
