"""`--run.init_from`: a new run that starts from another's weights."""

from pathlib import Path

from torch import Tensor

from rollforge.common.errors import log, require
from rollforge.common.io import stored_file
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config.config import Config
from rollforge.training.config.stored import setting_at, stored_config


def start_from(path: Path, model: Algorithm, config: Config) -> None:
    """Take the weights. A setting that only gives some of them their first value wins, or is refused."""
    checkpoint = stored_file.load(path)
    configs = stored_config(checkpoint, path), config.resolved

    def differs(name: str) -> bool:
        theirs, ours = (setting_at(each, f"model.{name}") for each in configs)
        return bool(theirs != ours)

    own, kept = model.state_dict(), dict[str, Tensor]()
    for name, ending in model.initial_settings.items():
        flagged = f"model.{name}" in config.flagged
        require(
            ending or not (flagged and differs(name)),
            f"model.{name} does not apply with run.init_from, whose weights would replace what it sets",
        )
        weights = {key: own[key].clone() for key in own if ending and key.endswith(ending)}
        if weights and (flagged or differs(name)):
            log.info(f"model.{name} takes the place of the value in {path}.")
            kept |= weights
    model.take_weights(checkpoint, str(path))
    model.load_state_dict(kept, strict=False)
    shared = [name for name in model.fixed_settings if name in configs[0]["model"].get("init_args", {})]
    if others := [name for name in shared if differs(name) and name not in model.initial_settings]:
        log.info(f"{path} has another {', '.join(others)}, so its weights may act differently here.")
