"""What goes into the argument parser, what it imports, and what it fails to check."""

import contextlib
import inspect
import json
import pydoc
import typing
from collections.abc import Callable, Iterator
from typing import Any

import jsonargparse._util

from rollforge.common.errors import require
from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import plain_flag
from rollforge.training.config.explain import settings_of
from rollforge.training.config.live import ABSENT
from rollforge.training.config.settings import RunSettings

Sections = dict[str, Any]
"""A config as plain data."""
Setting = tuple[str, Any]
"""A flag's name and its value. The value of `config` is `Sections`, and that of `help` is `ABSENT`."""


@contextlib.contextmanager
def watching_imports(watcher: Callable[[str], None]) -> Iterator[None]:
    """Show `watcher` each import path that a parser reads from a value, before it is imported."""
    module: Any = jsonargparse._util  # the public allowlist is for the whole process, and cannot be undone
    own, module.check_import_path = module.check_import_path, watcher
    try:
        yield
    finally:
        module.check_import_path = own


def as_argument(name: str, value: Any) -> str:
    """Spell a setting as a word of a command line, which the parser reads as it would read a config."""
    flag = f"--{name}"
    if value is ABSENT:
        return flag
    if name == "config":
        return f"{flag}={yaml_text.dump(value)}"
    return f"{flag}={plain_flag(flag, value if isinstance(value, str) else json.dumps(value))}"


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
