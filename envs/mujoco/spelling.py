"""Finding a variable that a term sets by a slip of the pen, where it meant a field or another variable."""

import difflib
from collections.abc import Collection
from typing import Any

from mujoco.batch import MODEL_FIELDS

from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.physics import STATE_FIELDS
from rollforge.envs.mujoco.worlds import Worlds, variables_of

_OWN = ("steps", "action", "previous_action")


def watched_worlds(read: set[str]) -> type[Worlds]:
    """Return a kind of `Worlds` that adds each name that is read from it to `read`."""

    class Watched(Worlds):
        def __getattribute__(self, name: str) -> Any:
            read.add(name)
            return super().__getattribute__(name)

    return Watched


def require_no_misspelt(worlds: Worlds, read: Collection[str]) -> None:
    """Refuse a variable that no term reads, if its name is nearly one that would have had an effect."""
    used = [name for name in variables_of(worlds) if name in read or name in _OWN]
    for name in (each for each in variables_of(worlds) if each not in used):
        meant = difflib.get_close_matches(name, sorted(STATE_FIELDS), n=1, cutoff=0.75)
        meant += difflib.get_close_matches(name, [*sorted(MODEL_FIELDS), *used], n=1, cutoff=0.9)
        meant += [each for each in (*STATE_FIELDS, *used) if sorted(each) == sorted(name)]
        if meant:
            raise EnvError(
                f"a term sets w.{name}, which is no field of MuJoCo and which no term reads: "
                f"did you mean w.{meant[0]}?"
            )
