"""The config inside a checkpoint: what acting needs of it, and what a resume may change."""

import inspect
import pydoc
from collections.abc import Collection, Iterator, Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, cast, get_args

from rollforge.common.errors import require
from rollforge.common.io.stored_file import header
from rollforge.training.config.explain import settings_of
from rollforge.training.config.parser import Sections

_PLAIN = (type(None), bool, int, float, str, tuple)
_SECTIONS = ("seed_everything", "model", "data", "trainer", "run")


def as_list(value: Any) -> list[Any]:
    """Lightning's arguments take one object, a list of them, or a switch."""
    return [] if value is None or isinstance(value, bool) else value if isinstance(value, list) else [value]


def stored_config(checkpoint: dict[str, Any], path: Path) -> Sections:
    stored = header(checkpoint).get("config", {})
    require(
        isinstance(stored, dict) and all(isinstance(stored.get(name), dict) for name in _SECTIONS[1:]),
        f"{path} holds no config: it is not a checkpoint written by the fit command",
    )
    return {name: stored[name] for name in ("format", *_SECTIONS)}


def for_acting(stored: Sections, unneeded: Collection[str]) -> Sections:
    """Leave out the Trainer's loggers, plug-ins and devices, and the callbacks named in `unneeded`."""
    trainer, live = stored["trainer"], as_list(stored["run"].get("live_objects"))
    callbacks = [
        each
        for each in as_list(trainer.get("callbacks"))
        if not (isinstance(each, dict) and each.get("class_path") in unneeded)
    ]
    accelerator = trainer.get("accelerator")
    return stored | {
        "trainer": {
            "callbacks": callbacks,
            "accelerator": accelerator if isinstance(accelerator, str) else "auto",
        },
        "run": stored["run"] | {"live_objects": [key for key in live if key not in unneeded]},
    }


def with_moved_classes(stored: Any, named: Mapping[str, str]) -> Any:
    """Replace a notebook's or a script's classes by their namesakes, whose paths `named` gives by name."""
    if isinstance(stored, dict):
        return {key: with_moved_classes(each, named) for key, each in stored.items()}
    if isinstance(stored, list):
        return [with_moved_classes(each, named) for each in stored]
    is_in_main = isinstance(stored, str) and stored.startswith("__main__.")
    return named.get(stored.removeprefix("__main__."), stored) if is_in_main else stored


def setting_at(config: Any, key: str) -> Any:
    """Return the value of the flag `key` in a config, or None if it has none."""
    for name in key.split("."):
        config = config.get("init_args", config).get(name) if isinstance(config, dict) else None
    return config


def take_setting(target: Sections, source: Sections, key: str) -> None:
    """Give `target` the value that `source` has for the flag `key`."""
    parent, _, name = key.rpartition(".")
    holder, value = setting_at(target, parent), setting_at(source, key)
    if isinstance(holder, dict):
        settings = holder.get("init_args", holder)
        settings.update({name: value} if value is not None or name in settings else {})
    elif parent:
        take_setting(target, source, parent)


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


def _require_unchanged(key: str, old: Sections, new: Sections, setting: inspect.Parameter | None) -> None:
    """Compare a fixed setting field by field. One that is newer than the checkpoint had its default."""
    name, kind = key.rpartition(".")[2], setting.annotation if setting else None
    default = None if not setting or setting.default is setting.empty else setting.default
    before, after = (_as_plain(each.get(name, default)) for each in (old, new))
    nested = [each for each in (kind, *get_args(kind)) if isinstance(each, type) and is_dataclass(each)]
    if nested and isinstance(before, dict) and isinstance(after, dict):
        for inner, field in settings_of(nested[0]).items():
            _require_unchanged(f"{key}.{inner}", before, after, field)
    elif isinstance(before, dict) and isinstance(after, dict) and "class_path" in before:
        _require_same(f"{key}.class_path", before["class_path"], after.get("class_path"))
        owner, arguments = (
            pydoc.locate(after["class_path"]),
            [x.get("init_args", {}) for x in (before, after)],
        )
        for inner, field in (settings_of(owner) if isinstance(owner, type) else {}).items():
            _require_unchanged(f"{key}.{inner}", arguments[0], arguments[1], field)
    elif _are_classes(before) and _are_classes(after) and before.keys() == after.keys():
        for inner in before:
            _require_unchanged(
                f"{key}.{inner}",
                {inner.rpartition(".")[2]: before[inner]},
                {inner.rpartition(".")[2]: after[inner]},
                None,
            )
    elif name in old or type(default) in _PLAIN:  # what a default factory made is unknown
        _require_same(key, before, after)


def _are_classes(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(x, dict) and "class_path" in x for x in value.values())


def _as_plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_plain(each) for each in value]
    return vars(value) if is_dataclass(value) else value


def _require_same(key: str, before: Any, after: Any) -> None:
    require(
        before == after,
        f"{key} cannot change on a resume: the checkpoint has {before}, and {after} was asked for",
    )
