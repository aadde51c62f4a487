"""What `load_from_checkpoint` makes of a checkpoint's config. It imports nothing that the config names."""

import sys
from collections.abc import Mapping
from typing import Any

import rollforge
from rollforge.common.constructors import made_again
from rollforge.common.errors import require
from rollforge.datamodules.rollout import RolloutDataModule


def require_live_objects(config: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to do without a Python object that `rollforge.fit` gave to the algorithm."""
    for key in config["run"].get("live_objects", ()):
        section, name = key.split(".")[:2]
        require(
            section != "model" or name in given,
            f"{name} was a Python object, which no checkpoint holds: pass it again",
        )


def stored_data_module(config: Mapping[str, Any]) -> RolloutDataModule:
    """Return a data module like that of the checkpoint, if it needs no code that the user has not loaded."""
    section = config["data"]
    module, _, name = section["class_path"].rpartition(".")
    owner = getattr(rollforge, name, None) if module == "rollforge" else None
    settings = section["init_args"]
    env_module = (settings["env_id"] or "").rpartition(":")[0]
    has_objects = "class_path" in repr(settings) or any(
        key.startswith("data.") and key != "data.env_id" for key in config["run"].get("live_objects", ())
    )
    require(
        isinstance(owner, type)
        and issubclass(owner, RolloutDataModule)
        and (not env_module or env_module in sys.modules)
        and not (settings.get("wrappers") or has_objects),
        f"the checkpoint's {settings['env_id']} needs code of your own: pass its data module as data",
    )
    assert owner is not None
    data: RolloutDataModule = made_again(owner, section, {})
    return data
