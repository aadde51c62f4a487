"""The versions of our stored formats, and the one chain of migrations that every reader goes through.

To change a format, append a step to its chain. That raises its version, and older files pass through
every step after their own version. A step changes what was read in place, and never the file.
"""

import contextlib
from collections.abc import Callable
from typing import Any, Literal

from rollforge.common.errors import require

Kind = Literal["checkpoint", "run folder", "episode"]
"""Replay shards and reward models go with checkpoints. `summary.json` and `sweep.json` are the folder's."""
Stored = dict[str, Any]


def _from_checkpoint_1(stored: Stored) -> None:
    """Version 2 has each optimiser's moments by parameter name.

    Version 1 has one flat vector, whose only key is the order in which the weights were then declared.
    """
    for optimizer in stored.get("optimizer_states", []):
        optimizer["declared"] = list(stored["state_dict"])


def _from_checkpoint_2(stored: Stored) -> None:
    """In version 3, a reward may see actions and be penalised by its spread, and by default it is.

    A reward that is already learned has its own shape. One that is still to be learned keeps the old ways.
    """
    ours = stored["rollforge"]
    if ours.get("stage", "policy") != "policy":
        with contextlib.suppress(KeyError, TypeError, AttributeError):  # the parser reports a damaged config
            callbacks = ours["config"]["trainer"]["callbacks"]
            for each in callbacks if isinstance(callbacks, list) else [callbacks]:
                if each["class_path"] == "rollforge.RankedReward":
                    each["init_args"].update(sees_actions=False, spread_penalty=0.0)


_CHAINS: dict[Kind, list[Callable[[Stored], None]]] = {
    "checkpoint": [_from_checkpoint_1, _from_checkpoint_2],
    "run folder": [],
    "episode": [],
}


def current_version(kind: Kind) -> int:
    return len(_CHAINS[kind]) + 1


def migrate(kind: Kind, stored: Stored, origin: object) -> Stored:
    """Bring what was read from `origin` to the current version, or refuse a version that is unknown."""
    holder, current = stored["rollforge"] if kind == "checkpoint" else stored, current_version(kind)
    version: Any = holder.get("format")
    require(type(version) is int and version > 0, f"{origin} is damaged: its format version is {version!r}")
    require(
        version <= current,
        f"{origin} has format version {version}, and only those up to {current} are known: upgrade rollforge",
    )
    for step in _CHAINS[kind][version - 1 :]:
        step(stored)
    holder["format"] = current
    return stored
