"""Telling apart the user's objects and code, so that a report does not pool runs that differ in them."""

import contextlib
import dis
import functools
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from rollforge.common.sources import Code


def arguments_of(instance: object) -> dict[str, Any]:
    """Return the plain arguments of an object's constructor that it keeps under their own names."""
    kept = {
        name: getattr(instance, name, None) for name in inspect.signature(type(instance).__init__).parameters
    }
    return {name: value for name, value in kept.items() if isinstance(value, int | float | str | tuple)}


def _is_setting(name: str, value: object) -> bool:
    """A seed or a path differs between the runs of one method, and a list or an array may be state."""
    if isinstance(value, tuple):
        return all(_is_setting(name, each) for each in value)
    return isinstance(value, int | float | str) and "seed" not in name.lower() and "/" not in str(value)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _variables(function: FunctionType) -> dict[str, Any]:
    """Return a function's defaults, and the global and enclosing variables that it only reads."""
    steps = [step for code in _with_nested(function.__code__) for step in dis.get_instructions(code)]
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    read -= {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    visible = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            visible[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    defaults = {name: each.default for name, each in parameters.items()}
    return {name: visible[name] for name in sorted(read & visible.keys())} | defaults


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
        title, settings = value.__name__, _variables(value)
    elif isinstance(value, int | float | str | None):
        return repr(value)
    else:
        title, settings = type(value).__name__, arguments_of(value)
    shown = [f"{name}={each!r}" for name, each in settings.items() if _is_setting(name, each)]
    return f"{title}({', '.join(shown)})"


class _Fingerprint:
    """Reads a notebook's or a script's own code from memory, and leaves that of other files to `Code`."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.in_files: list[object] = []
        self._seen: dict[int, object] = {}

    def add(self, name: str, value: Any) -> None:
        if _is_setting(name, value):
            self.parts.append(f"{name}={value!r}")
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            self._add_code(value)

    def _add_code(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self._add_all({"": value.func, "args": value.args, **value.keywords})
        elif isinstance(value, property | staticmethod | classmethod):
            self.add("", value.fget if isinstance(value, property) else value.__func__)
        elif not isinstance(value, type | FunctionType):
            self.add("", type(value))
        elif value.__module__ != "__main__":
            self.in_files.append(value)
        elif isinstance(value, type):
            self._add_all({each.__name__: each for each in value.__bases__})
            self._add_all({x: each for x, each in vars(value).items() if x[:2] != "__" or callable(each)})
        else:
            for code in _with_nested(value.__code__):
                steps = dis.get_instructions(code)
                self.parts += [f"{x.opname} {x.argrepr}" for x in steps if _is_stable(x.argval)]
            self._add_all(_variables(value))

    def _add_all(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self.add(name, value)


def _is_stable(constant: object) -> bool:
    """The texts of these hold an address, or an order that differs between processes."""
    return not isinstance(constant, CodeType | frozenset)


def fingerprint(roots: Iterable[tuple[str, object]]) -> str:
    """Return a digest of the user's code that named objects reach, or nothing if they reach none."""
    found = _Fingerprint()
    for name, root in roots:
        found.add(name, root)
    parts = [*found.parts, *sorted(Code(found.in_files).digests().values())]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8] if parts else ""
