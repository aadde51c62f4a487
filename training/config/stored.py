"""The config inside a checkpoint: what it may import, and what a resume may change."""

import inspect
import pydoc
from collections.abc import Collection, Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast, get_args

import gymnasium

import rollforge
from rollforge.common.errors import RollforgeError, require
from rollforge.common.stored_file import header
from rollforge.training.config.explain import settings_of

Config = dict[str, Any]

_PLAIN = (type(None), bool, int, float, str, tuple)
_SECTIONS = ("seed_everything", "model", "data", "trainer", "run")
_CLASS_SLOTS = ("model", "data", "callbacks", "logger", "plugins", "profiler", "strategy", "accelerator")
_HARMLESS = {
    "lightning.pytorch.callbacks": ("DeviceStatsMonitor", "EarlyStopping", "LearningRateMonitor", "Timer"),
    "lightning.pytorch.loggers": ("CSVLogger", "TensorBoardLogger"),
    "gymnasium.wrappers": gymnasium.wrappers.__all__,
    "rollforge": rollforge._CLASSES,
}


def stored_config(checkpoint: dict[str, Any], path: Path) -> Config:
    stored = header(checkpoint).get("config", {})
    require(
        isinstance(stored, dict) and all(isinstance(stored.get(name), dict) for name in _SECTIONS[1:]),
        f"{path} holds no config: it is not a checkpoint written by the fit command",
    )
    return {name: stored[name] for name in _SECTIONS}


def trusted_config(checkpoint: dict[str, Any], path: Path, trust: Collection[str]) -> Config:
    """Return a checkpoint's config, having checked every module that parsing it would import."""
    config = stored_config(checkpoint, path)
    for module, name in _imports(config):
        harmless = name.rpartition(".")[2] in _HARMLESS.get(module, ())
        require(
            harmless or any(f"{module}.".startswith(f"{trusted}.") for trusted in trust),
            f"{path} names {name}, and importing that would run its code. "
            f"If you trust it, add --run.trust {module}",
        )
    return config


def modules_named(config: Config) -> list[str]:
    return sorted({module for module, _ in _imports(config)})


def _imports(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield (module, name) for each class and env module that a config names."""
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            yield from _imports(inner, str(inner_key).rpartition(".")[2].rstrip("+"))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _imports(inner, key)
    elif isinstance(value, str):
        if key == "env_id" and ":" in value:
            yield value.rpartition(":")[0], value
        elif key in ("class_path", "wrappers", "wrapper") or (
            key in _CLASS_SLOTS and not value.isidentifier()
        ):
            yield value.rpartition(".")[0], value
        elif key in ("init_args", "dict_kwargs") or "class_path" in value:  # the parser would read it as YAML
            raise RollforgeError(f"the checkpoint's config is damaged: {key} is text")


def changed_settings(before: Any, after: Any, key: str = "") -> Iterator[str]:
    """Yield the settings that differ between two configs, and refuse those that cannot."""
    if isinstance(before, list) and isinstance(after, list) and any(isinstance(x, dict) for x in before):
        for pair in zip(before, after, strict=False):
            yield from changed_settings(*pair, key)
        if len(before) != len(after):
            yield key
    elif isinstance(before, dict) and isinstance(after, dict) and "class_path" in before:
        _require_same(f"{key}.class_path", before["class_path"], after.get("class_path"))
        old, new = before.get("init_args", {}), after.get("init_args", {})
        owner = pydoc.locate(after["class_path"])
        for name in getattr(owner, "fixed_settings", ()):
            _require_unchanged(f"{key}.{name}", old, new, settings_of(cast(type, owner)).get(name))
        yield from changed_settings(old, new, key)
    elif isinstance(before, dict) and isinstance(after, dict) and not key.endswith("kwargs"):
        for name in before:
            yield from changed_settings(before[name], after.get(name), f"{key}.{name}".lstrip("."))
    elif before != after:
        if key == "seed_everything":
            _require_same(key, before, after)
        yield key


def _require_unchanged(key: str, old: Config, new: Config, setting: inspect.Parameter | None) -> None:
    """Compare a fixed setting field by field. One that is newer than the checkpoint had its default."""
    name, kind = key.rpartition(".")[2], setting.annotation if setting else None
    default = None if not setting or setting.default is setting.empty else setting.default
    before, after = (_as_plain(each.get(name, default)) for each in (old, new))
    nested = [each for each in (kind, *get_args(kind)) if isinstance(each, type) and is_dataclass(each)]
    if nested and isinstance(before, dict) and isinstance(after, dict):
        for inner, field in settings_of(nested[0]).items():
            _require_unchanged(f"{key}.{inner}", before, after, field)
    elif name in old or type(default) in _PLAIN:  # what a default factory made is unknown
        _require_same(key, before, after)


def _as_plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_plain(each) for each in value]
    return vars(value) if is_dataclass(value) else value


def _require_same(key: str, before: Any, after: Any) -> None:
    require(
        before == after,
        f"{key} cannot change on a resume: the checkpoint has {before}, and {after} was asked for",
    )
