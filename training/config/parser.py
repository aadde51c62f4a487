"""From settings to checked values, and from those to objects, through Lightning's argument parser."""

import contextlib
import functools
import inspect
import json
import pydoc
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jsonargparse._util
from jsonargparse import ArgumentError, Namespace
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser

import rollforge
from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import plain_flag
from rollforge.common.migrations.flags import with_current_names
from rollforge.common.migrations.formats import current_version
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config import nested_flags, yaml_mode
from rollforge.training.config.explain import explain, settings_of, unknown_setting
from rollforge.training.config.live import ABSENT, LiveObjects, inserted
from rollforge.training.config.null_flags import restore_nulls
from rollforge.training.config.settings import RunSettings

Sections = dict[str, Any]
"""A config as plain data."""
Setting = tuple[str, Any]
"""A flag's name and its value. The value of `config` is `Sections`, and that of `help` is `ABSENT`."""

_CLASSES = {"model": Algorithm, "data": RolloutDataModule}


@contextlib.contextmanager
def watching_imports(watcher: Callable[[str], None]) -> Iterator[None]:
    """Show `watcher` each import path that a parser reads from a value, before it is imported."""
    module: Any = jsonargparse._util  # the public allowlist is for the whole process, and cannot be undone
    own, module.check_import_path = module.check_import_path, watcher
    try:
        yield
    finally:
        module.check_import_path = own


class Parser:
    """Knows every setting and its type. Parsing imports the classes that are named, and builds nothing."""

    def __init__(self, command: str = "fit") -> None:
        for name in rollforge._CLASSES:  # so that `--model PPO` and `--model.help PPO` find our classes
            getattr(rollforge, name)
        self._parser = parser = LightningArgumentParser(
            prog=f"rollforge {command}",
            description="For the settings of a class, run --model.help PPO or --data.help CLASS.",
            exit_on_error=False,
            allow_abbrev=False,
            parser_mode=yaml_mode.MODE,
        )
        parser.add_argument("-c", "--config", action="config", help="A config file, or a preset's name.")
        parser.add_argument("--seed_everything", type=bool | int, default=0, help="The run's one seed.")
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({"trainer.devices": 1})
        for section, base in _CLASSES.items():
            parser.add_lightning_class_args(base, section, subclass_mode=True)
        parser.add_class_arguments(RunSettings, "run")
        parser.add_argument(
            "--ckpt_path", type=str | None, help="A checkpoint to resume or test. It holds its config."
        )

    def parse(self, settings: Sequence[Setting]) -> Namespace:
        """Apply settings in turn, so that later ones win."""
        settings = list(with_current_names(settings))
        pairs = [(f"--{name}", _as_word(name, value)) for name, value in nested_flags.joined(settings)]
        try:
            parsed = self._parser.parse_args(
                [flag if word is None else f"{flag}={word}" for flag, word in pairs]
            )
        except ArgumentError as error:
            known = (action.dest for action in self._parser._actions)
            raise RollforgeError(explain(str(error), known)) from error
        restore_nulls(parsed, [word for pair in pairs for word in pair if word is not None])
        require(not parsed.ckpt_path, "give ckpt_path as the flag --ckpt_path, not in a config")
        require(parsed.model and parsed.data, "give --config (such as ppo/hopper) or --ckpt_path")
        nested_flags.put_in_place(parsed.data.get("init_args.env_kwargs") or {})
        return parsed

    def plain(self, parsed: Namespace) -> Sections:
        """Return the complete config and its version, without the settings that are never stored."""
        config: Sections = yaml_text.parse(
            self._parser.dump(parsed, skip_unset=False, skip_validation=True), "the config"
        )
        config.pop("ckpt_path", None)
        del config["run"]["trust"], config["run"]["resume"]
        return {"format": current_version("config"), **config}

    def build(self, parsed: Namespace, live: LiveObjects) -> Namespace:
        """Make every object, with the live ones as settings of the model and the data module."""
        causes: list[Exception] = []  # the parser buries them under a report of each type that it tried

        def make(owner: type, *args: Any, **settings: Any) -> Any:
            try:
                return owner(*args, **_with_live_objects(owner, settings, live))
            except ImportError as error:
                causes.append(
                    RollforgeError(f"{owner.__name__} needs a package: {' '.join(str(error).split())}")
                )
                raise
            except RollforgeError as error:
                causes.append(error)
                raise

        try:
            return typing.cast(
                Namespace, self._parser.instantiate(parsed, instantiators=[(make, object, True)])
            )
        except (ValueError, ImportError) as error:
            cause: BaseException | None = causes[0] if causes else error
            while cause is not None and not isinstance(cause, RollforgeError):
                cause = cause.__cause__ or cause.__context__
            raise RollforgeError(str(cause or explain(str(error), []))) from error


@functools.cache
def parser_for(command: str) -> Parser:
    """Making a parser takes as long as a parse, and a sweep or a run with stages has many configs."""
    return Parser(command)


def _as_word(name: str, value: Any) -> str | None:
    if value is ABSENT:
        return None
    if name == "config":
        return yaml_text.dump(value)
    return plain_flag(f"--{name}", value if isinstance(value, str) else json.dumps(value))


def _with_live_objects(owner: type, settings: dict[str, Any], live: LiveObjects) -> dict[str, Any]:
    for key, value in live.items():
        section, name = key.split(".")[:2]
        if section in _CLASSES and _CLASSES[section] in getattr(owner, "__mro__", ()):
            known = settings_of(owner)
            require(name in known, unknown_setting(f"{section}.", name, known))
            settings[name] = inserted(settings.get(name), known[name].annotation, key, 2, value)
    return settings


def require_values(config: Sections) -> None:
    """The parser lets null through for any argument of a class that is named by `class_path`."""
    _require_values(config)
    _require_arguments(RunSettings, config["run"], "run")


def _require_values(config: Any, key: str = "") -> None:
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
