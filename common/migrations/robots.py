"""The migration of runs on a user's subclass of `Quadruped`, whose env id says nothing of its parent."""

from typing import Any

from rollforge.common.migrations.configs import add_env_defaults, arguments_of
from rollforge.common.migrations.settings import OLD_QUADRUPED

_TELLTALE_VARIABLES = {"down", "spin", "foot_heights", "peaks", "last_peaks"}


def keep_quadruped_task(stored: dict[str, Any]) -> None:
    """The variables of its worlds give it away."""
    ranks = [rank for each in stored.values() if isinstance(each, dict) for rank in each.get("ranks", [])]
    worlds = [world for rank in ranks for world in (rank["collector"] or {}).get("envs", [])]
    if worlds and worlds[0].keys() >= _TELLTALE_VARIABLES:
        add_env_defaults(arguments_of(stored["rollforge"]["config"]["data"]), OLD_QUADRUPED)
