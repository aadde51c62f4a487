"""Today's names for the settings in users' own config files and flags, which keep today's defaults."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any

from rollforge.common.io import yaml_text
from rollforge.common.migrations import configs
from rollforge.common.migrations.settings import Settings

Setting = tuple[str, Any]
"""A flag's name and its value. The value of `config` is a whole config."""

_CALLBACKS = "trainer.callbacks"
_SECTIONS = ("model", "data", _CALLBACKS, "run")


def with_current_names(settings: Iterable[Setting]) -> Iterator[Setting]:
    """Yield the settings with today's names and classes, and those that need no change as they are."""
    chosen: dict[str, Settings] = {"run": {"class_path": "run"}}
    for name, value in settings:
        if name == "config" and isinstance(value, dict):
            yield name, _current_config(value, chosen)
        else:
            yield from _current_flags(name, value, chosen)


def _current_config(given: Settings, chosen: dict[str, Settings]) -> Settings:
    config = copy.deepcopy({name: section for name, section in given.items() if name != "format"})
    for section in _SECTIONS:
        holder = config.get("trainer") if section == _CALLBACKS else config
        for key in (section.rpartition(".")[2], "callbacks+"):
            if isinstance(holder, dict) and key in holder:
                holder[key] = _current_section(section, holder[key], chosen)
    return config


def _current_section(section: str, value: Any, chosen: dict[str, Settings]) -> Any:
    """Return a section's value as it is spelled today. `chosen` keeps the entry that last named its class."""
    if isinstance(value, list):
        return [_current_section(section, each, chosen) for each in value]
    if isinstance(value, str):
        chosen[section] = {"class_path": value}
    if not isinstance(value, dict):
        return value
    if "class_path" in value:
        chosen[section] = value
    if section not in chosen:
        return value
    classes = configs.lineage(chosen[section])
    path = chosen[section]["class_path"]
    arguments = configs.arguments_of(value)
    entry = {"class_path": path, "init_args": arguments}
    configs.rename(arguments, classes)
    configs.move_to_subclass(entry, classes)
    if entry["class_path"] == path:
        return value
    chosen[section] = entry
    arguments.pop("class_path", None)
    return entry


def _current_flags(name: str, given: Any, chosen: dict[str, Settings]) -> Iterator[Setting]:
    key = name.replace(".init_args", "").removesuffix("+").removesuffix(".class_path")
    section = next((each for each in _SECTIONS if f"{key}.".startswith(f"{each}.")), None)
    if section is None or not isinstance(given, str | int | float | list | dict | None):
        yield name, given
        return
    value = given
    if isinstance(given, str):
        with contextlib.suppress(yaml_text.NotYaml):  # then it is plain text
            value = yaml_text.parse(given, f"--{name}")
    path = key.split(".")[section.count(".") + 1 :]
    for part in reversed(path):
        value = {part: value}
    current = _current_section(section, copy.deepcopy(value), chosen)
    if repr(current) == repr(value):  # NaN differs from itself
        yield name, given
    elif not path:
        yield name, current
    else:
        if "class_path" in current:
            yield section, current["class_path"]
        yield from _as_flags(section, configs.arguments_of(current))


def _as_flags(key: str, settings: Settings) -> Iterator[Setting]:
    for name, value in settings.items():
        if isinstance(value, dict) and value and "class_path" not in value:
            yield from _as_flags(f"{key}.{name}", value)
        else:
            yield f"{key}.{name}", value
