"""What an algorithm chooses where the settings are silent: its data module, sizes and callbacks."""

import contextlib
import pydoc
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from jsonargparse import Namespace

import rollforge
from rollforge.common.errors import require
from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import read_config
from rollforge.datamodules.dataset import DatasetDataModule
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.spaces.layout import size_of_goals
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config.explain import settings_of
from rollforge.training.config.live import CALLBACKS, canonical, public_path
from rollforge.training.config.parser import Setting

T = TypeVar("T")


def parse_with_defaults(
    parse: Callable[[Sequence[Setting]], Namespace], settings: Sequence[Setting]
) -> Namespace:
    """Parse the settings, together with the defaults of the algorithm that they name."""
    settings = [(name, _ours_first(name, value)) for name, value in settings]
    given = _given(settings)
    algorithm = _subclass(Algorithm, given.get("model.class_path"))
    if algorithm is None:  # the parser says what is wrong
        return parse(settings)
    if "data.class_path" in given:
        data = _subclass(RolloutDataModule, given["data.class_path"])
        if data is RolloutDataModule and issubclass(algorithm.data_class, DatasetDataModule):
            data = algorithm.data_class  # which has the same settings, and steps no env in vain
            settings = [*settings, ("data", public_path(data))]
        return parse(_completed(settings, algorithm, data))
    if algorithm.goal_data_class and issubclass(algorithm.goal_data_class, algorithm.data_class):
        completed = _completed(settings, algorithm, algorithm.goal_data_class)
        if _has_goals(parse([each for each in completed if each[0] != "print_config"]).data.init_args):
            return parse(completed)
    return parse(_completed(settings, algorithm, algorithm.data_class))


def _ours_first(name: str, value: Any) -> Any:
    """`PPO` stays our class once a user's copy of it, under the same name, has been imported."""
    key = canonical(name).removeprefix("config.").removesuffix(".class_path").removesuffix(".help")
    if key not in ("config", "trainer", "model", "data", CALLBACKS):
        return value
    if isinstance(value, str) and value.startswith("{"):
        section = _read_section(value)
        changed = _ours_first(key, section) if section != {"class_path": value} else section
        return value if changed == section else changed
    if isinstance(value, list):
        return [_ours_first(key, each) for each in value]
    if isinstance(value, dict):
        return {inner: _ours_first(f"{key}.{inner}", part) for inner, part in value.items()}
    return f"rollforge.{value}" if value in list(rollforge._CLASSES) else value


def _has_goals(data: Namespace) -> bool:
    factory = factory_for(data.env_id, data.env_kwargs or {}, data.wrappers or [], trial="none")
    return size_of_goals(factory.spaces[0]) > 0


def _completed(
    settings: Sequence[Setting], algorithm: type[Algorithm], data: type[RolloutDataModule] | None
) -> list[Setting]:
    """Name each class before any of its settings, and add the defaults that no setting replaces."""
    given = _given(settings)
    before: dict[str, Any] = {}
    for section, owner in (("model", algorithm), ("data", data)):
        if owner and not _begins_with_class(settings, section):
            before[section] = {"class_path": given.get(f"{section}.class_path") or public_path(owner)}
    replacing = _given([each for each in settings if not each[0].endswith("+")])
    if algorithm.default_callbacks and CALLBACKS not in replacing:
        before["trainer"] = {"callbacks": [{"class_path": path} for path in algorithm.default_callbacks]}
    defaults = _data_defaults(algorithm, data) if data else {}
    missing = {name: value for name, value in defaults.items() if f"data.{name}" not in given}
    completed = list(settings)
    if before:
        completed.insert(0, ("config", before))
    if missing:
        completed.append(("config", {"data": {"init_args": missing}}))
    return completed


def _data_defaults(algorithm: type[Algorithm], data: type[RolloutDataModule]) -> dict[str, Any]:
    """Return the algorithm's defaults, but for those that a user's data module has set for itself."""
    if not issubclass(data, algorithm.data_class):
        return {}
    usual = settings_of(algorithm.data_class)
    actual = settings_of(data)
    return {
        name: value
        for name, value in algorithm.data_defaults.items()
        if name in actual and actual[name].default == usual.get(name, actual[name]).default
    }


def _begins_with_class(settings: Sequence[Setting], section: str) -> bool:
    for setting in settings:
        keys = _given([setting])
        if any(key.startswith(f"{section}.") for key in keys):
            return f"{section}.class_path" in keys
    return False


def _given(settings: Sequence[Setting]) -> dict[str, Any]:
    """Return the last value of each setting by the name of its flag, in whatever form it was given."""
    return dict(entry for name, value in settings for entry in _entries(name, value))


def _entries(name: str, value: Any) -> Iterator[Setting]:
    key = canonical(name)
    if key not in ("config", "model", "data", "trainer"):
        yield key, value
        return
    section = _read_section(value) if isinstance(value, str) else value
    if isinstance(section, Mapping):
        for inner, part in section.items():
            yield from _entries(f"{key}.{inner}".removeprefix("config."), part)


def _read_section(text: str) -> Any:
    """A section may be given as the text of a mapping, as a file that holds one, or as a class's name."""
    if ":" in text:
        with contextlib.suppress(yaml_text.NotYaml):
            if isinstance(mapping := yaml_text.parse(text, "a flag's value"), dict):
                return mapping
    with contextlib.suppress(OSError):
        if Path(text).is_file():
            return read_config(text)
    return {"class_path": text}


def _subclass(base: type[T], name: object) -> type[T] | None:
    """Find a class as the parser does: by its import path, or by its name among the loaded subclasses."""
    if not isinstance(name, str):
        return None
    if name.isidentifier() and name != "null":
        loaded = {each.__name__: each for each in _family(base)}
        ours = ", ".join(sorted(loaded.keys() & rollforge._CLASSES.keys() - {"Algorithm"}))
        require(name in loaded, f"unknown class {name}: use {ours}, or my_module.MyClass")
        return loaded[name]
    with contextlib.suppress(pydoc.ErrorDuringImport):
        found = pydoc.locate(name)
        if isinstance(found, type) and issubclass(found, base):
            return found
    return None


def _family(base: type[T]) -> Iterator[type[T]]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)
