"""An object's constructor arguments as plain data, and an object made again from those, with no import."""

import dataclasses
import inspect
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from lightning.pytorch.utilities.parsing import collect_init_args

from rollforge.common.errors import require

T = TypeVar("T")


def section_for(instance: object) -> dict[str, Any]:
    """Return a config's section for an object that is being made. Call this from a base's `__init__`."""
    frame = inspect.currentframe()
    assert frame and frame.f_back
    arguments = collect_init_args(frame.f_back, [], classes=(type(instance),))[-1]
    return {"class_path": _path_of(type(instance)), "init_args": _plain(arguments)}


def _path_of(owner: type) -> str:
    is_ours = owner.__module__.startswith("rollforge.")  # public names outlast the files that hold them
    return f"{'rollforge' if is_ours else owner.__module__}.{owner.__qualname__}"


def _plain(value: Any) -> Any:
    """Return what a checkpoint can hold. Of any other object, that is only the name of its class."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        entries = [_plain(each) for each in value]
        return entries if isinstance(value, list) else tuple(entries)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items() if isinstance(key, str | int)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {
            field.name: _plain(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if field.init
        }
    return {"class_path": _path_of(value if isinstance(value, type) else type(value))}


def _typed(value: Any, hint: Any, name: str) -> Any:
    """Turn stored data into the dataclass or tuple that a type hint asks for."""
    options = typing.get_args(hint) if typing.get_origin(hint) in (types.UnionType, typing.Union) else (hint,)
    if isinstance(value, list) and any(typing.get_origin(each) is tuple for each in options):
        return tuple(value)
    if not isinstance(value, dict):
        return value
    require(
        "class_path" not in value, f"{name} was a Python object, which no checkpoint holds: pass it again"
    )
    for option in options:
        if isinstance(option, type) and dataclasses.is_dataclass(option):
            hints = typing.get_type_hints(option)
            return option(**{key: _typed(each, hints.get(key), name) for key, each in value.items()})
        if typing.get_origin(option) is dict and typing.get_args(option)[1] is not Any:
            return {key: _typed(each, typing.get_args(option)[1], name) for key, each in value.items()}
    return value


def made_again(owner: type[T], section: Mapping[str, Any], given: Mapping[str, Any]) -> T:
    """Return an object made from a config's section, with the arguments `given` in place of stored ones."""
    hints: dict[str, Any] = {}
    for base in reversed(owner.__mro__):  # a constructor may pass `**kwargs` on to its parent's
        if base.__module__.startswith("rollforge.") or base is owner:
            hints |= getattr(base.__init__, "__annotations__", {})  # type: ignore[misc]
    stored = {name: value for name, value in section.get("init_args", {}).items() if name not in given}
    return owner(**{name: _typed(value, hints.get(name), name) for name, value in stored.items()}, **given)
