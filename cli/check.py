"""The `check` command: try an env, and say what is wrong with it and which algorithms suit it."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.settings import settings_from
from rollforge.training.check import check_env
from rollforge.training.config.config import Config

_DEFAULTS = {"model": {"class_path": "rollforge.PPO"}, "data": {"class_path": "rollforge.RolloutDataModule"}}


def check(arguments: Sequence[str]) -> None:
    settings = list(settings_from(arguments))
    configured = any(name in ("config", "ckpt_path") for name, _ in settings)
    config = Config([*([] if configured else [("config", _DEFAULTS)]), *settings], "check", [Path.cwd()])
    with config.active():
        check_env(config.build().data)
