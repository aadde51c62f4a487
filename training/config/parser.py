"""From arguments to objects, through LightningCLI."""

import argparse
import inspect
import pydoc
import sys
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentError
from lightning.pytorch import seed_everything
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

import rollforge
from rollforge.common import ranks, stored_file, yaml_text
from rollforge.common.config_files import (
    CONFIG_FLAGS,
    PRESETS,
    find_config,
    plain_flag,
    read_config,
    words_of,
)
from rollforge.common.errors import RollforgeError, require
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config import yaml_mode
from rollforge.training.config.explain import explain, settings_of
from rollforge.training.config.null_flags import restore_nulls
from rollforge.training.config.settings import RunSettings
from rollforge.training.config.stored import Config, modules_named, stored_config, trusted_config


class InlineConfig(str):
    """A value for `--config` that is the config itself, not its path."""

    @staticmethod
    def flags(config: Config) -> list[str]:
        return ["--config", InlineConfig(yaml_text.dump(config))]


class RollforgeCLI(LightningCLI):
    """Parses one command and builds its objects, but leaves the Trainer to the command.

    Later sources win: the checkpoint's config, then each `--config` and flag in turn.
    """

    model: Algorithm
    datamodule: RolloutDataModule

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.checkpoint_path: Path | None = None
        self.checkpoint: dict[str, Any] = {}
        self.stored_config: Config = {}
        self.code_folders: list[str] = []
        """The folders of the user's configs, which may hold their envs and classes."""
        for name in rollforge._CLASSES:  # so that `--model PPO` and `--model.help PPO` find our classes
            getattr(rollforge, name)
        super().__init__(
            model_class=Algorithm,
            datamodule_class=RolloutDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults={"devices": 1},
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"rollforge {command}",
                "description": "For the settings of a class, run --model.help PPO or --data.help CLASS.",
                "exit_on_error": False,
                "allow_abbrev": False,
                "parser_mode": yaml_mode.MODE,
            },
            args=self._expand(arguments),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def _expand(self, arguments: Sequence[str]) -> list[str]:
        """Put configs' text in place of their paths, after that of the checkpoint."""
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        early.add_argument("--ckpt_path")
        early.add_argument("--run.trust", "--run.trust+", dest="trust", action="append", default=[])
        try:
            known, rest = early.parse_known_args(arguments)
        except argparse.ArgumentError as error:
            raise RollforgeError(str(error)) from error
        trust = [name.strip(" \"'") for value in known.trust for name in value.strip("[]").split(",")]
        self.trust_flags = [word for module in trust for word in ("--run.trust", module)]
        expanded = []
        if known.ckpt_path not in (None, "null"):
            self.checkpoint_path = Path(known.ckpt_path).expanduser()
            self.checkpoint = stored_file.load(self.checkpoint_path)
            self.stored_config = trusted_config(self.checkpoint, self.checkpoint_path, trust)
            self.stored_config["run"] = {**self.stored_config["run"], "dir": None}
            if trust:
                self._search(stored_file.header(self.checkpoint).get("code_folders", []))
            expanded = ["--config", yaml_text.dump(self.stored_config)]
        flag = ""
        for word in words_of(rest):
            if flag in CONFIG_FLAGS:
                if not isinstance(word, InlineConfig) and PRESETS not in find_config(word).resolve().parents:
                    self._search([str(find_config(word).resolve().parent)])
                expanded.append(
                    word[:] if isinstance(word, InlineConfig) else yaml_text.dump(read_config(word))
                )
            else:
                expanded.append(plain_flag(flag, word))
            if flag.startswith("--") and expanded[-1].startswith("-") and not word.startswith("--"):
                expanded[-2:] = ["=".join(expanded[-2:])]  # argparse takes -1e-4 for a flag
            flag = word
        return expanded

    def _search(self, folders: list[str]) -> None:
        self.code_folders += [folder for folder in folders if folder not in self.code_folders]
        sys.path += [folder for folder in folders if folder not in sys.path]

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(RunSettings, "run")
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint to resume or test. It holds its config."
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(args, list)
        try:
            self.config = parser.parse_args(args)
        except ArgumentError as error:
            raise RollforgeError(explain(str(error), (action.dest for action in parser._actions))) from error
        restore_nulls(self.config, args)
        require(not self.config.ckpt_path, "give ckpt_path as the flag --ckpt_path, not in a config")
        require(self.config.model and self.config.data, "give --config (such as ppo/hopper) or --ckpt_path")
        seed = self.config.seed_everything
        require(
            type(seed) is int and 0 <= seed < 2**32, f"seed_everything must be 0 to 2^32 - 1, but is {seed}"
        )
        if self.config.run.resume == "auto":
            self._resume_in_folder()

    def _resume_in_folder(self) -> None:
        """Continue the run in `run.dir`. The command is complete, so the stored config is not parsed."""
        run, settings = self.config.run, self.config.model.get("init_args", {})
        require(run.dir, "--run.resume auto needs --run.dir, to know which run to continue")
        last = Path(run.dir).expanduser() / "checkpoints" / "last.ckpt"
        if last.exists():
            self.checkpoint_path, self.checkpoint = last, stored_file.load(last)
            self.stored_config = stored = stored_config(self.checkpoint, last)
            stored["run"] = {**stored["run"], "dir": run.dir}
            run.threads = run.threads or stored["run"]["threads"]
            if settings.get("compile") == "auto":
                settings["compile"] = stored["model"].get("init_args", {}).get("compile", "auto")

    def instantiate_classes(self) -> None:
        self.resolved: Config = yaml_text.parse(self.parser.dump(self.config, skip_unset=False), "the config")
        """The complete config, as plain data."""
        self.resolved.pop("ckpt_path", None)
        del self.resolved["run"]["trust"], self.resolved["run"]["resume"]
        self.trust_flags += [
            word for module in modules_named(self.resolved) for word in ("--run.trust", module)
        ]
        _require_values(self.resolved)
        _require_arguments(RunSettings, self.resolved["run"], "run")
        try:
            self.config_init = self.parser.instantiate(self.config)
        except ValueError as error:  # the parser wraps the errors of nested classes
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, RollforgeError):
                cause = cause.__cause__ or cause.__context__
            raise RollforgeError(str(cause or explain(str(error), []))) from error
        self.model, self.datamodule = self.config_init.model, self.config_init.data
        self.run: RunSettings = self.config_init.run

    @property
    def has_policy(self) -> bool:
        """Whether a checkpoint was given, of a run that had come to its final stage."""
        return bool(self.checkpoint_path) and stored_file.header(self.checkpoint).get("stage") == "policy"

    def use_threads(self, ranks_on_this_machine: int = 1) -> None:
        """Settle the thread count, which changes results in their last bits."""
        self.resolved["run"]["threads"] = self.run.threads or ranks.cores_per_rank(ranks_on_this_machine)
        self.activate()

    def activate(self) -> None:
        """Set the process's seed and thread count, which parsing another run's config changes."""
        seed_everything(self.resolved["seed_everything"], workers=True, verbose=False)
        torch.set_num_threads(self.resolved["run"]["threads"])


def _require_values(config: Any, key: str = "") -> None:
    """The parser lets null through for any argument of a class that is named by `class_path`."""
    if isinstance(config, list):
        for entry in config:
            _require_values(entry, key)
    elif isinstance(config, dict) and "class_path" in config:
        owner = pydoc.locate(config["class_path"])
        if isinstance(owner, type):
            _require_arguments(owner, config.get("init_args", {}), key)
    elif isinstance(config, dict):
        for name, value in config.items():
            _require_values(value, f"{key}.{name}".lstrip("."))


def _require_arguments(owner: type, arguments: dict[str, Any], key: str) -> None:
    parameters = settings_of(owner)
    for name, value in arguments.items():
        if value is None and name in parameters and parameters[name].default is not None:
            kind = parameters[name].annotation
            optional = type(None) in typing.get_args(kind) or kind is inspect.Parameter.empty
            require(optional or isinstance(kind, str), f"{key}.{name} needs a value, and cannot be null")
        _require_values(value, f"{key}.{name}")
