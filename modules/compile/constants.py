"""Finds the Python values that a step reads. Compiling turns them into constants, which must stay true."""

import contextlib
import copy
import dis
import functools
import itertools
import operator
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from torch import Tensor, nn

from rollforge.common.sources import is_users_module

_PLAIN = (bool, int, float, str, type(None), np.generic)
_MUTABLE = (dict, list, deque, set)
_CONTAINERS = (*_MUTABLE, tuple)
_RANDOM = (random.Random, np.random.RandomState, np.random.BitGenerator)
_GLOBAL_RANDOM: tuple[Any, ...] = (random.random, np.random.random)  # methods of the global generators
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_TENSOR_TABLES = ("_buffers", "_parameters")
_MODULE_SETTINGS = {"training", "_modules", "_forward_hooks", "_forward_pre_hooks"}
_MODULE_PLUMBING = {*vars(nn.Module()), "_compiled_call_impl"} - _MODULE_SETTINGS
_MISSING = object()
_IS_TRAINED = operator.attrgetter("requires_grad")


class _Same:
    def __init__(self, value: object) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return other is self._value


class _SameEntries:
    __array_ufunc__ = None  # within a named tuple, the array is asked first, and must decline

    def __init__(self, array: np.ndarray) -> None:
        self._entries = array.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, np.ndarray) and other.tobytes() == self._entries


def _pattern(value: Any, is_stored: bool) -> Any:
    """Return an object that equals `value` while that stays as it is, or `ANY` to leave it unwatched.

    Of a value that is computed at each reading, as a property's is, only the numbers count.
    """
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):
        return _SameEntries(value)
    if isinstance(value, set):
        return set(value)
    if not isinstance(value, _CONTAINERS):
        if isinstance(value, Tensor) or not is_stored:
            return mock.ANY
        has_own_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
        return _Same(value) if has_own_equality else value
    parts = [_pattern(each, is_stored) for each in (value.values() if isinstance(value, dict) else value)]
    may_be_filled = is_stored and not parts and isinstance(value, _MUTABLE)
    if all(part is mock.ANY for part in parts) and not may_be_filled:
        return mock.ANY
    if isinstance(value, deque):
        return deque(parts)
    if isinstance(value, dict):
        return dict(zip(value, parts, strict=True))
    return parts if isinstance(value, list) else tuple(parts)


class _Read(NamedTuple):
    owner: Any
    name: str
    pattern: Any
    value: Any
    contents: Any
    """A copy of `value` as it was read, if that is an array or a container."""

    def holds(self) -> bool:
        return bool([self.pattern] == [getattr(self.owner, self.name, _MISSING)])  # a NaN equals itself here

    def restore(self) -> None:
        """Put the value back. A container is filled again in place, since others may hold it too."""
        if isinstance(self.value, np.ndarray) and self.value.flags.writeable:
            self.value[...] = self.contents
        elif isinstance(self.value, _MUTABLE):
            self.value.clear()
            fill = self.value.extend if isinstance(self.value, list | deque) else self.value.update
            fill(self.contents)
        if self.value is _MISSING:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.value)


class Constants:
    """The numbers, strings and tensors that `call` reads from `function`'s object, or from those it holds.

    In the user's own code, it also follows global names, to objects, functions, classes and modules.

    Args:
        function: The step.
        call: Takes the step once, eagerly.
    """

    def __init__(self, function: Callable[..., Any], call: Callable[[], object]) -> None:
        self._reads: dict[tuple[int, str], _Read] = {}
        self._followed: dict[int, object] = {}
        self._tensors: dict[int, dict[str, dict[str, Any]]] = {}
        """Each module's own tensors, from before `functional_call` could put others in their place."""
        self._generators: list[tuple[Any, bytes]] = []
        self._iterators: list[object] = []
        self._patched: set[type] = set()
        self._is_busy = True
        with contextlib.ExitStack() as self._patches:
            self._follow([function, *(method.__self__ for method in _GLOBAL_RANDOM)])
            self._is_busy = False
            call()
        self._drawn = [each for each in self._generators if pickle.dumps(each[0].__getstate__()) != each[1]]
        self._followed.clear()
        self._tensors.clear()
        # Lists side by side let `hold` run without any Python call.
        values = [read for read in self._reads.values() if read.name not in _TENSOR_TABLES]
        self._owners = [read.owner for read in values]
        self._names = [read.name for read in values]
        self._patterns = [read.pattern for read in values]
        tables = [read for read in self._reads.values() if read.name in _TENSOR_TABLES]
        self._tables = [getattr(read.owner, read.name) for read in tables for _ in read.value]
        self._keys = [key for read in tables for key in read.value]
        self._held = [tensor for read in tables for tensor in read.value.values()]
        self._weights = [tensor for tensor in self._held if isinstance(tensor, nn.Parameter)]
        self._trained = list(map(_IS_TRAINED, self._weights))

    def hold(self) -> bool:
        """Whether all values are still as the step read them. This runs before every compiled call."""
        has_same_tensors = all(map(operator.is_, map(dict.get, self._tables, self._keys), self._held))
        values = map(getattr, self._owners, self._names, itertools.repeat(_MISSING))
        trains_the_same = self._trained == list(map(_IS_TRAINED, self._weights))
        return has_same_tensors and trains_the_same and self._patterns == list(values)

    def changed(self) -> str:
        """Name the values that are no longer as the step read them."""
        stale = (read for read in self._reads.values() if not read.holds())
        names = [f"{getattr(x.owner, '__name__', type(x.owner).__name__)}.{x.name}" for x in stale]
        if self._trained != list(map(_IS_TRAINED, self._weights)):
            names.append("the set of frozen weights")
        advanced = [*(generator for generator, _ in self._drawn), *self._iterators]
        return ", ".join(names + [f"the state of a {type(each).__name__}" for each in advanced])

    def restore(self) -> None:
        """Undo what the step has done to the values that it read."""
        for generator, state in self._drawn:
            generator.__setstate__(pickle.loads(state))
        for read in self._reads.values():
            if not (read.holds() or isinstance(getattr(type(read.owner), read.name, None), property)):
                read.restore()

    def _note(self, owner: object, name: str, value: object) -> None:
        is_stored = isinstance(owner, CellType) or name in getattr(owner, "__dict__", ())
        self._watch(owner, name, _pattern(value, is_stored), value)
        self._follow(value)

    def _watch(self, owner: object, name: str, pattern: object, value: object) -> None:
        if pattern is not mock.ANY and (id(owner), name) not in self._reads:
            contents = copy.copy(value) if isinstance(value, (*_MUTABLE, np.ndarray)) else None
            self._reads[id(owner), name] = _Read(owner, name, pattern, value, contents)

    def _follow(self, value: Any) -> None:
        """Have what is read from this object noted too."""
        if isinstance(value, (*_PLAIN, Tensor, type)) or id(value) in self._followed:
            return
        self._followed[id(value)] = value
        if isinstance(value, nn.Module):
            self._tensors[id(value)] = {kind: dict(vars(value)[kind]) for kind in _TENSOR_TABLES}
        if isinstance(value, _RANDOM):
            self._generators.append((value, pickle.dumps(value.__getstate__())))
        elif isinstance(value, np.random.Generator):
            self._follow(value.bit_generator)
        elif isinstance(value, Iterator):
            self._iterators.append(value)
        elif isinstance(value, FunctionType):
            self._note_variables(value)
        elif isinstance(value, SimpleNamespace):
            for name, each in vars(value).items():
                self._note(value, name, each)
        elif not (isinstance(value, _CONTAINERS) or type(value).__flags__ & _IMMUTABLE_TYPE):
            self._intercept(type(value))
        for part in _parts(value):
            self._follow(part)

    def _note_variables(self, function: FunctionType) -> None:
        if module := sys.modules.get(function.__module__):
            for path in _global_paths(function.__code__):
                self._note_global(module, path)
        for cell in function.__closure__ or ():
            if cell != CellType():  # an empty one has no contents to read
                self._note(cell, "cell_contents", cell.cell_contents)

    def _note_global(self, owner: ModuleType | type, path: list[str]) -> None:
        """Note what a dotted name stands for. Of a library's own names, only plain values count."""
        name, *rest = path
        value = getattr(owner, name, _MISSING)
        if _is_users(owner) and isinstance(value, ModuleType | type):
            if rest and _is_users(value):
                self._note_global(value, rest)
        elif isinstance(value, _PLAIN) or (_is_users(owner) and value is not _MISSING):
            self._note(owner, name, value)

    def _note_attribute(self, owner: object, name: str, value: object) -> None:
        if not (name.startswith("__") or name in _MODULE_PLUMBING):
            if value is not _MISSING:
                self._note(owner, name, value)
            elif not hasattr(owner, name):  # `__getattr__` has had its turn too
                self._watch(owner, name, _MISSING, _MISSING)
        elif name == "__dict__" and isinstance(owner, nn.Module):  # it is looking up a layer or a tensor
            if owner._modules:
                self._note(owner, "_modules", owner._modules)
            for kind, tensors in self._tensors[id(owner)].items():
                self._watch(owner, kind, {key: _Same(x) for key, x in tensors.items()} or mock.ANY, tensors)

    def _intercept(self, kind: type) -> None:
        if kind in self._patched:
            return
        self._patched.add(kind)
        original: Any = kind.__getattribute__

        def note(owner: object, name: str, value: object) -> None:
            if id(owner) in self._followed and not self._is_busy:
                self._is_busy = True
                self._note_attribute(owner, name, value)
                self._is_busy = False

        def get(owner: object, name: str) -> Any:
            try:
                value = original(owner, name)
            except AttributeError:
                note(owner, name, _MISSING)
                raise
            note(owner, name, value)
            return value

        self._patches.enter_context(mock.patch.object(kind, "__getattribute__", get))


def _is_users(owner: ModuleType | type) -> bool:
    return is_users_module(owner.__module__ if isinstance(owner, type) else owner.__name__)


@functools.lru_cache(maxsize=1024)
def _global_paths(code: CodeType) -> list[list[str]]:
    """Return each global name that some code reads, with the attributes that it then reads in a row."""
    paths: list[list[str]] = []
    path: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            path = [instruction.argval]
            paths.append(path)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            path = []
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return paths + [path for each in inner for path in _global_paths(each)]


def _parts(value: Any) -> list[Any]:
    """Return the objects that a step can reach from this one without reading an attribute."""
    if isinstance(value, MethodType):
        name = getattr(value, "__name__", "")
        overridden = [vars(kind).get(name) for kind in type(value.__self__).__mro__ if _is_users(kind)]
        return [value.__self__, value.__func__, *overridden]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, nn.Module):
        return list(value.children())
    if isinstance(value, _CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    return []
