"""Tuples and arrays as arguments of envs and wrappers. A config itself has only lists."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from rollforge.envs.base import EnvError

TUPLE, ARRAY = "__tuple__", "__array__"
_MAX_STORED_ENTRIES = 10_000

Made = TypeVar("Made")


def marked(value: Any) -> Any:
    """Return plain data from which `unmarked` gives the same tuples and arrays back."""
    if isinstance(value, Mapping):
        return {key: marked(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        entries = [marked(each) for each in value]
        return {TUPLE: entries} if isinstance(value, tuple) else entries
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and 0 < value.size <= _MAX_STORED_ENTRIES:
        return {ARRAY: value.tolist(), "dtype": value.dtype.name}
    return value


def unmarked(value: Any) -> Any:
    if type(value) is list:
        return [unmarked(each) for each in value]
    if type(value) is not dict:
        return value
    try:
        if value.keys() == {TUPLE}:
            return tuple(map(unmarked, value[TUPLE]))
        if value.keys() - {"dtype"} == {ARRAY}:
            return np.array(value[ARRAY], value.get("dtype"))
    except (TypeError, ValueError) as error:
        raise EnvError(f"cannot read {value}: {error}") from error
    return {key: unmarked(each) for key, each in value.items()}


def laid_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return arguments with `changes` in place, key by key in nested mappings too."""
    merged = dict(base)
    for key, value in changes.items():
        both_nest = all(type(unmarked(each)) is dict for each in (base.get(key), value))
        merged[key] = laid_over(base[key], value) if both_nest else value
    return merged


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list) else value


def _as_declared(value: Any, parameter: inspect.Parameter | None) -> Any:
    if not (isinstance(value, list) and parameter):
        return value
    declared = f"{parameter.annotation} {type(parameter.default).__name__}".lower()
    if re.search(r"\b(list|sequence|iterable|arraylike)\b", declared):
        return value
    if "ndarray" in declared:
        return np.array(value)
    return _as_tuple(value) if "tuple" in declared else value


def call_with_lists(
    call: Callable[[dict[str, Any]], Made], arguments: Mapping[str, Any], declarer: Any
) -> tuple[Made, dict[str, Any]]:
    """Call with each list as `declarer` wants it, and return the result and the arguments that worked.

    Where its signature says nothing and a list fails, tuples are tried, and then arrays.
    """
    try:
        parameters = dict(inspect.signature(declarer).parameters)
    except (TypeError, ValueError):
        parameters = {}
    given = {name: _as_declared(value, parameters.get(name)) for name, value in arguments.items()}
    lists = {name: value for name, value in given.items() if isinstance(value, list)}
    try:
        return call(given), given
    except (TypeError, ValueError, AssertionError, AttributeError):
        for convert in (_as_tuple, np.array) if lists else ():
            try:
                converted = given | {name: convert(value) for name, value in lists.items()}
                return call(converted), converted
            except (TypeError, ValueError, AssertionError, AttributeError):
                continue
        raise
