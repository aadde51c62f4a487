"""Telling apart the user's objects, so that a report does not pool runs that differ in them."""

import functools
import inspect
from types import FunctionType
from typing import Any

from rollforge.common.main_code import is_setting, variables_of


def arguments_of(instance: object) -> dict[str, Any]:
    """Return the plain arguments of an object's constructor that it keeps under their own names."""
    kept = {
        name: getattr(instance, name, None) for name in inspect.signature(type(instance).__init__).parameters
    }
    return {name: value for name, value in kept.items() if isinstance(value, int | float | str | tuple)}


def describe(value: Any) -> str:
    """Name an object and its plain settings, as in `Cost(price=2)`."""
    if isinstance(value, list | tuple):
        return ", ".join(map(describe, value))
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, functools.partial):
        title, settings = describe(value.func).partition("(")[0], dict(value.keywords)
        settings |= {"args": value.args} if value.args else {}
    elif isinstance(value, FunctionType):
        title, settings = value.__name__, variables_of(value)
    elif isinstance(value, int | float | str | None):
        return repr(value)
    else:
        title, settings = type(value).__name__, arguments_of(value)
    shown = [f"{name}={each!r}" for name, each in settings.items() if is_setting(name, each)]
    return f"{title}({', '.join(shown)})"
