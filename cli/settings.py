"""The flags that set up a run. They go to LightningCLI in their order, after a checkpoint's config."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from rollforge.cli.flags import CommandParser
from rollforge.training.config.config import Config
from rollforge.training.config.live import ABSENT
from rollforge.training.config.parser import Setting

_MAIN_SETTINGS = {
    "--config": ("FILE", "a YAML file, or a preset such as ppo/hopper"),
    "--ckpt_path": ("FILE", "a checkpoint, which holds its run's config"),
    "--model": ("CLASS", "the algorithm: PPO, SAC, ... or my_module.MyClass"),
    "--data.env_id": ("ID", "a Gymnasium id, or my_module:MyEnv-v0"),
    "--data.env_kwargs": ("MAPPING", "the env's arguments"),
    "--seed_everything": ("N", "the run's one seed"),
    "--run.dir": ("DIR", "the folder to write, which must be new or empty"),
    "--run.total_steps": ("N", "env steps to train for"),
    "--run.eval_episodes": ("N", "episodes in each evaluation"),
    "--run.trust": ("MODULE", "a module of yours that the checkpoint may import"),
    "--trainer.accelerator": ("NAME", "cpu, cuda or auto"),
    "--trainer.devices": ("N", "processes to train in, one for each device"),
}
_FULL_LISTS = """\
Any key of a config is also a flag, and later flags win. These list them all:
  fit --model.help PPO              an algorithm's settings
  fit --data.help ReplayDataModule  a data module's: envs, chunks and the replay
  fit --run.help                    the budget, evaluation and checkpoints
  fit --trainer.help                Lightning's Trainer
  fit --trainer.callbacks.help RND  a callback's
  fit ... --print_config            the values that a command would run with
  configs                           the presets"""


class _Keep(argparse.Action):
    """Adds a flag and its value to the list in `const`. Without a value, argparse passes that list."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if value is self.const:
            value = ABSENT
        self.const.append((self.option_strings[0].removeprefix("--"), value))


class SettingsParser(CommandParser):
    """Parses a command's own flags, and keeps every other flag as a setting of the run.

    Args:
        command: The command's name.
        usage: The flags in the first line of its help.
        shown: The settings that its help explains, of those in `_MAIN_SETTINGS`.
    """

    def __init__(self, command: str, usage: str, shown: Sequence[str] = tuple(_MAIN_SETTINGS)) -> None:
        super().__init__(command, usage=f"%(prog)s {usage}", epilog=_FULL_LISTS)
        self._settings: list[Setting] = []
        for flag in shown:
            self._add_setting(flag, *_MAIN_SETTINGS[flag])

    def _add_setting(self, flag: str, metavar: str | None = None, help: str = argparse.SUPPRESS) -> None:
        self.add_argument(
            *((flag, "-c") if flag == "--config" else (flag,)),
            action=_Keep,
            const=self._settings,
            nargs="?" if flag.endswith(("help", "print_config")) else None,
            dest=argparse.SUPPRESS,
            default=argparse.SUPPRESS,
            metavar=metavar or "VALUE",
            help=help,
        )

    def parse(self, arguments: Sequence[str]) -> tuple[Namespace, list[Setting]]:
        """Return the command's own options, and the run's settings."""
        for word in arguments:
            flag = "--config" if word == "-c" else word.partition("=")[0]
            if re.match(r"--\w", flag) and flag not in self._option_string_actions:
                self._add_setting(flag)
        return self.parse_args(arguments), self._settings


def config_for(command: str, settings: Sequence[Setting]) -> Config:
    """The user's own envs and classes may lie in the working directory."""
    return Config(settings, command, [Path.cwd()])


def settings_from(arguments: Sequence[str]) -> list[Setting]:
    usage = "--model CLASS --data.env_id ID | --config FILE | --ckpt_path FILE"
    return SettingsParser("fit", usage).parse(arguments)[1]


def config_from(arguments: Sequence[str]) -> Config:
    """Return the config of a `fit` command."""
    return config_for("fit", settings_from(arguments))
