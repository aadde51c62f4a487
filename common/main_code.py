"""The code of a notebook or a script, read from memory, since a notebook has no file to read."""

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

_ARRAYS = (("pandas", "DataFrame"), ("pandas", "Series"), ("torch", "Tensor"))
_ENTRIES_READ = 32 * 10**6
"""How much of an array counts, since it may be mapped from a file that is larger than the memory."""


def is_setting(name: str, value: object) -> bool:
    """A seed or a path differs between the runs of one method, and a list or an array may be state."""
    if isinstance(value, tuple):
        return all(is_setting(name, each) for each in value)
    return isinstance(value, int | float | str) and "seed" not in name.lower() and "/" not in str(value)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def variables_of(function: FunctionType) -> dict[str, Any]:
    """Return a function's defaults, and the global and enclosing variables that it only reads."""
    steps = list(_steps(function.__code__))
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    read -= {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    visible = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            visible[name] = cell.cell_contents
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    defaults = {name: each.default for name, each in parameters.items()}
    return {name: visible[name] for name in sorted(read & visible.keys())} | defaults


def _attributes_of(owner: type) -> dict[str, Any]:
    return {name: each for name, each in vars(owner).items() if name[:2] != "__" or callable(each)}


def _is_from(library: str, kind: str, value: object) -> bool:
    """Test a type without importing its library, which an env's worker may do without."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _is_data(name: str, value: object) -> bool:
    holds_values = (
        isinstance(value, list | tuple | dict | np.ndarray | np.generic)
        or dataclasses.is_dataclass(type(value))
        or any(_is_from(*kind, value) for kind in _ARRAYS)
    )
    return is_setting(name, value) or (holds_values and "seed" not in name.lower())


def _code_in(value: Any, depth: int = 4) -> Iterator[object]:
    """Yield the functions and classes in nested containers. Other objects in those may be state."""
    if isinstance(value, type | FunctionType | functools.partial):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _code_in(each, depth - 1)


def _content(value: Any) -> Any:
    """Return what a variable holds as plain data, without the seeds and paths among its named parts."""
    if dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): _content(each) for key, each in value.items() if _is_data(str(key), each)}
    if isinstance(value, list | tuple):
        return [*map(_content, value)]
    if _is_from("pandas", "DataFrame", value):
        return [[str(name), _content(column)] for name, column in value.items()]
    if _is_from("torch", "Tensor", value):
        value = value.detach().to_dense().flatten()[:_ENTRIES_READ].cpu().double().numpy()
    if isinstance(value, np.ndarray | np.generic) or _is_from("pandas", "Series", value):
        entries = np.asarray(value).flat[:_ENTRIES_READ]
        if entries.dtype == object:
            return _content([*entries])
        return hashlib.sha256(entries.tobytes()).hexdigest()
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(_content(value)).encode()).hexdigest()


class MainCode:
    """What some classes and functions reach in the module `__main__`.

    Attributes:
        texts: Its strings, of which some may name files.
        in_files: The classes and functions of other modules that it uses.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._steps: list[str] = []
        self.texts: list[str] = []
        self.in_files: list[object] = []
        self._scopes: list[tuple[str, Callable[[], dict[str, Any]]]] = []
        self._seen: dict[int, object] = {}
        self._add(*roots)

    def _add(self, *values: object) -> None:
        for value in values:
            if isinstance(value, str):
                self.texts.append(value)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                self._add_code(value)

    def _add_code(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self._add(value.func, *value.args, *value.keywords.values())
        elif isinstance(value, property | staticmethod | classmethod):
            self._add(value.fget if isinstance(value, property) else value.__func__)
        elif not isinstance(value, type | FunctionType):
            self._add(type(value), *_code_in(value))
        elif value.__module__ != "__main__":
            self.in_files.append(value)
        elif isinstance(value, type):
            self._add(*value.__bases__)
            self._add_scope(value.__qualname__, functools.partial(_attributes_of, value))
        else:
            # The texts of these constants hold an address, or an order that differs between processes.
            steps = [x for x in _steps(value.__code__) if not isinstance(x.argval, CodeType | frozenset)]
            self._steps += [f"{x.opname} {x.argrepr}" for x in steps]
            self.texts += [x.argval for x in steps if x.opname == "LOAD_CONST" and isinstance(x.argval, str)]
            self._add_scope(value.__qualname__, functools.partial(variables_of, value))

    def _add_scope(self, name: str, variables: Callable[[], dict[str, Any]]) -> None:
        self._scopes.append((name, variables))
        self._add(*variables().values())

    def digests(self) -> dict[str, str]:
        """Return a digest of its code, and one of each variable that it reads, as that is now."""
        in_notebook = self._steps and not hasattr(sys.modules["__main__"], "__file__")  # a script has a file
        digests = {"the notebook's code": _digest(self._steps)} if in_notebook else {}
        for scope, variables in self._scopes:
            for name, value in variables().items():
                if _is_data(name, value):
                    with contextlib.suppress(RecursionError):  # it holds itself
                        digests[f"{name} in {scope}"] = _digest([scope, name, value])
        return digests
