"""Lightning's command line, which parses a run's settings and makes its objects."""

import argparse
import traceback
from collections.abc import Sequence
from typing import Any, ClassVar

from jsonargparse import ArgumentError, ArgumentParser, Namespace
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI

import rollforge
from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import yaml_text
from rollforge.common.migrations.flags import with_current_names
from rollforge.common.migrations.formats import current_version
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config import nested_flags, yaml_mode
from rollforge.training.config.defaults import parse_with_defaults
from rollforge.training.config.explain import NO_ALGORITHM, explain, settings_of, unknown_setting
from rollforge.training.config.live import LiveObjects, inserted
from rollforge.training.config.parser import Sections, Setting, as_argument
from rollforge.training.config.settings import RunSettings

_CLASSES = {"model": Algorithm, "data": RolloutDataModule}


class RollforgeCLI(LightningCLI):
    """Parses settings as it is made, which imports the classes that they name. `build` makes the objects.

    LightningCLI does both at once. Here they are apart, since a checkpoint's config must pass the trust gate
    before anything is made, and a sweep checks its runs without starting them.

    Args:
        settings: They are applied in turn, so that later ones win.
        algorithm_defaults: Let the algorithm choose what the settings leave out. That may open the env.
    """

    _shared_parser: ClassVar[LightningArgumentParser | None] = None

    def __init__(self, settings: Sequence[Setting], algorithm_defaults: bool = True) -> None:
        self._settings = settings
        self._algorithm_defaults = algorithm_defaults
        self._live: LiveObjects | None = None
        self._failures: list[str] = []
        super().__init__(
            Algorithm,
            RolloutDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults={"devices": 1},
            seed_everything_default=0,
            parser_kwargs={
                "prog": "rollforge",
                "exit_on_error": False,
                "allow_abbrev": False,
                "parser_mode": yaml_mode.MODE,
                "dump_header": None,
            },
            save_config_callback=None,  # the run folder has config.yaml
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def setup_parser(self, *args: Any, **kwargs: Any) -> None:
        """Make the parser once. That takes as long as a parse, and a sweep has many configs."""
        if RollforgeCLI._shared_parser is None:
            for name in rollforge._CLASSES:  # so that `--model PPO` finds our classes
                getattr(rollforge, name)
            super().setup_parser(*args, **kwargs)
            RollforgeCLI._shared_parser = self.parser
        self.parser = RollforgeCLI._shared_parser

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(RunSettings, "run")
        parser.add_argument("--ckpt_path", type=str | None)
        for section, owner in (("run", RunSettings), ("trainer", self.trainer_class)):
            parser.add_argument(
                f"--{section}.help", action=_SectionHelp, nargs=0, const=owner, default=argparse.SUPPRESS
            )

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        if self._algorithm_defaults:
            self.config = parse_with_defaults(self._parse, self._settings)
        else:
            self.config = self._parse(self._settings)

    def _parse(self, settings: Sequence[Setting]) -> Namespace:
        settings = list(nested_flags.joined(list(with_current_names(settings))))
        try:
            parsed = self.parser.parse_args([as_argument(name, value) for name, value in settings])
        except ArgumentError as error:
            known = (action.dest for action in self.parser._actions)
            raise RollforgeError(explain(str(error), known)) from error
        require(not parsed.ckpt_path, "give ckpt_path as the flag --ckpt_path, not in a config")
        require(parsed.model and parsed.data, NO_ALGORITHM)
        nested_flags.put_in_place(parsed.data.get("init_args") or Namespace())
        return parsed

    def _set_seed(self) -> None:
        """Leave the process's generators alone. `Config.active` seeds them for the length of a run."""

    def resolved(self) -> Sections:
        """Return the complete config and its version, without the settings that are never stored."""
        text = self.parser.dump(self.config, skip_unset=False, skip_validation=True)
        config: Sections = yaml_text.parse(text, "the config")
        config.pop("ckpt_path", None)
        del config["run"]["trust"], config["run"]["resume"], config["run"]["same_task"], config["run"]["like"]
        return {"format": current_version("config"), **config}

    def build(self, live: LiveObjects) -> None:
        """Make every object but the Trainer. The model and the data module get the `live` settings."""
        self._live = live
        self.instantiate_classes()

    def instantiate_classes(self) -> None:
        """The Trainer is left to `instantiate_trainer`, since a run first adds its callbacks and loggers."""
        if self._live is None:  # LightningCLI's constructor is calling
            return
        self._failures.clear()
        try:
            self.config_init = self.parser.instantiate(
                self.config, instantiators=[(self._make, object, True)]
            )
        except Exception as error:
            raise RollforgeError(self._failures[0] if self._failures else _cause_of(error)) from error
        self.model = self.config_init.model
        self.datamodule = self.config_init.data

    def _make(self, owner: type, /, *args: Any, **settings: Any) -> Any:
        """Call a constructor, and keep what it raises: the parser buries that in a report of its own."""
        try:
            return owner(*args, **_with_live_objects(owner, settings, self._live or {}))
        except Exception as error:
            self._failures.append(_failure_of(owner, error))
            raise


class _SectionHelp(argparse.Action):
    """Lists the settings of a section that has one class, as `--model.help` does for an algorithm."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        section = ArgumentParser(usage=argparse.SUPPRESS, add_help=False)
        section.add_class_arguments(self.const, self.dest.removesuffix(".help"), fail_untyped=False)
        section.print_help()
        parser.exit()


def _with_live_objects(owner: type, settings: dict[str, Any], live: LiveObjects) -> dict[str, Any]:
    for key, value in live.items():
        section, name = key.split(".")[:2]
        if section in _CLASSES and _CLASSES[section] in getattr(owner, "__mro__", ()):
            known = settings_of(owner)
            require(name in known, unknown_setting(f"{section}.", name, known))
            settings[name] = inserted(settings.get(name), known[name].annotation, key, 2, value)
    return settings


def _failure_of(owner: type, error: Exception) -> str:
    message = " ".join(str(error).split())
    if isinstance(error, RollforgeError):
        return message
    if isinstance(error, ImportError):
        return f"{owner.__name__} needs a package: {message}"
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{owner.__name__} raised {type(error).__name__}: {message} ({place.filename}, line {place.lineno})"
    )


def _cause_of(error: Exception) -> str:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, RollforgeError):
        cause = cause.__cause__ or cause.__context__
    return str(cause or explain(str(error), []))
