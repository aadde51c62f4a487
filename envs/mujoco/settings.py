"""Checks of a task's settings, which arrive in `data.env_kwargs` as plain data of any type."""

import difflib
from collections.abc import Collection, Mapping
from typing import Any, Literal

import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import Array, EnvError

Sign = Literal["any", "positive", "non-negative"]
_SIGNS = {"any": "", "positive": " above 0", "non-negative": " that is 0 or more"}


def numbers(name: str, value: Any, count: int, sign: Sign) -> Array:
    """Return a setting that is a list of `count` finite numbers, or one that stands for all, as [count]."""
    entries = list(value) if isinstance(value, list | tuple | np.ndarray) else [value] * count
    real = all(isinstance(x, int | float | np.number) and not isinstance(x, bool) for x in entries)
    found = np.array(entries if real else [], float)
    allowed = {"any": True, "positive": found > 0, "non-negative": found >= 0}[sign] & np.isfinite(found)
    wanted = f"a number{_SIGNS[sign]}" + f", or a list of {count} of them" * (count > 1)
    require(len(found) == count and allowed.all(), f"{name} must be {wanted}, but is {value!r}")
    return found


def require_known(owner: str, given: Any, known: Collection[str]) -> None:
    """Refuse a mapping of settings that has a name which is not known."""
    require(isinstance(given, Mapping), f"{owner} must be a mapping of {', '.join(known)}, but is {given!r}")
    for name in given:
        if name not in known:
            nearest = difflib.get_close_matches(str(name), known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"there are {', '.join(known)}"
            raise EnvError(f"{owner} has no setting {name}: {hint}")
