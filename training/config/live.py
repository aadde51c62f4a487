"""Settings whose values are Python objects, which no config file or checkpoint can hold."""

import dataclasses
import os
import re
import sys
import typing
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from rollforge.common.errors import require
from rollforge.envs.arguments import marked

LiveObjects = dict[str, Any]
"""By the name of their flag, such as `model.actor.body`."""

ABSENT: Any = object()
"""What is left for the parser of a value that is one live object."""

CALLBACKS, ENV = "trainer.callbacks", "data.env_id"
TAKE_CLASSES = ("model", "data", "data.wrappers", CALLBACKS, "trainer.logger", "trainer.accelerator")


def canonical(key: str) -> str:
    """Return a flag's name without the parts that may be left out."""
    return key.replace(".init_args", "").rstrip("+")


def public_path(owner: type) -> str:
    """Return the shortest import path of a class, such as `rollforge.PPO`. It outlasts a move of its file."""
    parts = owner.__module__.split(".")
    packages = (".".join(parts[:length]) for length in range(1, len(parts)))
    exporters = (name for name in packages if getattr(sys.modules.get(name), owner.__name__, None) is owner)
    return f"{next(exporters, owner.__module__)}.{owner.__qualname__}"


def _require_own_name(key: str, owner: type) -> None:
    """A config holds a class by its name, so that name must lead to this very class."""
    name = owner.__qualname__
    require(
        "<locals>" not in name,
        f"{key} cannot be {owner.__name__}, since a config cannot name a class that a function defines: "
        "define it at the top level, with what varies as arguments of its constructor",
    )
    require(
        owner.__module__ != "__main__" or getattr(sys.modules["__main__"], name, owner) is owner,
        f"{key} is a class {name}, but that name has since been given to another class: "
        "pass the current one, or give each its own name",
    )


def separate(key: str, value: Any) -> tuple[Any, LiveObjects]:
    """Return the part of a setting's value that is plain data, and the live objects in it."""
    key = canonical(key)
    if key == "data.wrappers" and isinstance(value, list | tuple):
        value = [marked(entry) for entry in value]
    elif re.match(r"data\.\w*env_kwargs(\.|$)", key):
        value = marked(value)
    if isinstance(value, np.generic | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value.item(), {}
    if value is None or isinstance(value, bool | int | float | str):
        return value, {}
    if isinstance(value, type) and (key in TAKE_CLASSES or key.endswith((".class_path", ".wrapper"))):
        _require_own_name(key, value)
        return public_path(value), {}
    if isinstance(value, Mapping):
        parts = {name: separate(f"{key}.{name}", part) for name, part in value.items()}
        plain = {name: part for name, (part, live) in parts.items() if not (live and part in (ABSENT, {}))}
        return plain, {name: each for _, live in parts.values() for name, each in live.items()}
    if isinstance(value, list | tuple):
        return _separate_entries(key, value)
    if key == ENV:
        return _register(value), {key: value}
    require(
        re.fullmatch(r"(model|data)\..+|trainer\.\w+", key),
        f"{key} cannot be a {type(value).__name__} object: give plain data, or a class and its settings",
    )
    return ([], {key: [value]}) if key == CALLBACKS else (ABSENT, {key: value})


def _separate_entries(key: str, entries: list[Any] | tuple[Any, ...]) -> tuple[Any, LiveObjects]:
    parts = [separate(key, entry) for entry in entries]
    plain = [part for part, live in parts if not live]
    if len(plain) == len(entries):
        return plain, {}
    if key != CALLBACKS:
        return ABSENT, {key: entries}
    return plain, {key: [each for _, live in parts for each in live.get(key, [])]}


def _register(factory: Any) -> str:
    """Give an env factory an id, so that every back end can make its envs as it makes any others."""
    require(
        callable(factory) and (isinstance(factory, type) or not hasattr(factory, "step")),
        f"{ENV} must be an id or a function that returns a new env, but is a {type(factory).__name__} object",
    )
    name = re.sub(r"\W", "", getattr(factory, "__name__", type(factory).__name__))
    gymnasium.registry.pop(f"python/{name}-v0", None)
    gymnasium.register(f"python/{name}-v0", factory)
    return f"python/{name}-v0"


def inserted(holder: Any, kind: Any, key: str, depth: int, value: Any) -> Any:
    """Return a copy of the setting `holder`, of the type `kind`, with `value` at the rest of `key`.

    `depth` is the number of the key's parts that lead to `holder`.
    """
    names = key.split(".")[depth:]
    if not names:
        return value
    if key.split(".")[depth - 1] == "encoders":  # a group's name may have dots
        return {**(holder or {}), ".".join(names): value}
    if holder is None:
        options = [each for each in (kind, *typing.get_args(kind)) if dataclasses.is_dataclass(each)]
        holder = options[0]() if options else {}  # type: ignore[operator]
    if isinstance(holder, Mapping):
        return {**holder, names[0]: inserted(holder.get(names[0]), None, key, depth + 1, value)}
    kinds = typing.get_type_hints(type(holder)) if dataclasses.is_dataclass(holder) else {}
    require(names[0] in kinds, f"unknown setting {key}: --help lists the settings")
    part = inserted(getattr(holder, names[0]), kinds[names[0]], key, depth + 1, value)
    return dataclasses.replace(holder, **{names[0]: part})
