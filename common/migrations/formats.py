"""The versions of our stored formats, and the one chain of migrations that every reader goes through.

To change a format, append a step to its chain. That raises its version, and older files pass through
every step after their own version. A step changes what was read in place, and never the file.
"""

from collections.abc import Callable
from typing import Any, Literal

from rollforge.common.errors import require
from rollforge.common.migrations import checkpoints, configs, episodes

Kind = Literal["checkpoint", "config", "run folder", "episode"]
"""Replay shards and reward models go with checkpoints. `summary.json` and `sweep.json` are the folder's."""
Stored = dict[str, Any]

_CHAINS: dict[Kind, list[Callable[[Stored], None]]] = {
    "checkpoint": [checkpoints.to_format_2, checkpoints.to_format_3, checkpoints.to_format_4],
    "config": [configs.to_format_2],
    "run folder": [],
    "episode": [episodes.to_format_2],
}


def current_version(kind: Kind) -> int:
    return len(_CHAINS[kind]) + 1


def migrate(kind: Kind, stored: Stored, origin: object) -> Stored:
    """Bring what was read from `origin` to the current version, or refuse a version that is unknown."""
    holder = stored["rollforge"] if kind == "checkpoint" else stored
    current = current_version(kind)
    version: Any = holder.get("format", 1 if kind == "config" else None)  # the first configs had no version
    require(type(version) is int and version > 0, f"{origin} is damaged: its format version is {version!r}")
    require(
        version <= current,
        f"{origin} has format version {version}, and only those up to {current} are known: upgrade rollforge",
    )
    if kind == "checkpoint" and isinstance(holder.get("config"), dict):
        migrate("config", holder["config"], f"the config in {origin}")
    for step in _CHAINS[kind][version - 1 :]:
        step(stored)
    holder["format"] = current
    return stored


def migrate_config_file(config: Stored, origin: object) -> Stored:
    """Migrate a config file that a run wrote. One that a person wrote is left to get today's defaults."""
    return migrate("config", config, origin) if configs.is_stored(config) else config
