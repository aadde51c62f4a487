"""The plain attributes of an env that does not save itself: what it may carry between episodes."""

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.common.sources import is_users_module
from rollforge.envs.backends.state import from_plain, random_state, same_plain, set_random_state, to_plain
from rollforge.envs.errors import FieldError

SMALL = 1_000
"""The most entries of an attribute that is cheap enough to copy at every reset."""
LARGE = 250_000
"""The most entries of an attribute that is saved at all. A larger one is taken for data that is only read."""

Changes = dict[str, list[Any]]
"""By each attribute's path, whether it was changed in place, and its value as plain data."""

_ENVS = (gym.Env, gym.vector.VectorEnv)
_CARRY_NOTHING = ("gymnasium.", "rollforge.")
_SEEDED_BY_RESET = ("_np_random", "_np_random_seed")
_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS = (list, tuple, set, frozenset, dict, collections.deque)


def _entries(value: Any, limit: int) -> int:
    """Count a value's entries, but stop soon after `limit`."""
    if not isinstance(value, _COLLECTIONS):
        shape = getattr(value, "shape", None) if hasattr(type(value), "__array__") else None
        return math.prod(shape) if isinstance(shape, tuple) else 1
    count = len(value)
    for each in value.values() if isinstance(value, dict) else value:
        if count > limit:
            break
        count += _entries(each, limit - count) - 1
    return count


def _walk(owner: object, path: str, seen: set[int]) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each attribute's path, namespace and name: an env's, its inner envs' and its own helpers'."""
    if id(owner) in seen:
        return
    seen.add(id(owner))
    namespace = getattr(owner, "__dict__", {})
    may_carry = not type(owner).__module__.startswith(_CARRY_NOTHING)
    for name, value in list(namespace.items()):
        if type(value) in _SCALARS:
            if may_carry and name not in _SEEDED_BY_RESET:
                yield f"{path}{name}", namespace, name
        elif isinstance(value, _ENVS) or (may_carry and is_users_module(type(value).__module__)):
            yield from _walk(value, f"{path}{name}.", seen)
        elif isinstance(value, list) and value and isinstance(value[0], _ENVS):
            for index, env in enumerate(value):
                yield from _walk(env, f"{path}{name}.{index}.", seen)
        elif may_carry and name not in _SEEDED_BY_RESET:
            yield f"{path}{name}", namespace, name


def _overwrite(target: Any, value: Any) -> bool:
    """Give an object another's content, so that whatever shares it follows. Return whether that can be."""
    if random_state(target) is not None and type(target) is type(value):
        set_random_state(target, random_state(value))
    elif hasattr(target, "shape") and type(target) is type(value) and target.shape == value.shape != ():
        target[...] = value
    elif isinstance(target, list | collections.deque):
        target.clear()
        target.extend(value)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    else:
        return False
    return True


class Attributes:
    """Follows the attributes of an env and its wrappers from just after the env's first reset.

    By then the env has opened its simulator. What has stayed as it was, such as a handle or a setting, is
    never stored, so a resumed env keeps its own.
    """

    def __init__(self, env: object) -> None:
        self._env = env
        self._opaque: set[type] = set()
        """The types that cannot be saved, which are not tried again."""
        self._first = {path: (value, plain) for path, value, plain in self._read(LARGE)}

    def _read(self, limit: int) -> Iterator[tuple[str, Any, Any]]:
        for path, namespace, name in _walk(self._env, "", set()):
            value = namespace[name]
            try:
                if type(value) in _SCALARS:
                    yield path, value, value
                elif type(value) not in self._opaque and _entries(value, limit) <= limit:
                    yield path, value, to_plain(value)
            except (FieldError, RecursionError):
                if not isinstance(value, (*_COLLECTIONS, np.ndarray)):  # for those, it depends on the content
                    self._opaque.add(type(value))

    def changes(self, limit: int) -> Changes:
        """Return the attributes of at most `limit` entries that have changed."""
        if not self._first:
            return {}
        changed = {}
        for path, value, plain in self._read(limit):
            first, first_plain = self._first.get(path, (None, []))
            if plain is not first_plain and not same_plain(plain, first_plain):
                changed[path] = [value is first, plain]
        return changed

    def small_paths(self) -> set[str]:
        return {path for path, _, _ in self._read(SMALL)}

    def restore(self, changes: Mapping[str, list[Any]]) -> None:
        namespaces = {
            path.removesuffix(name): namespace for path, namespace, name in _walk(self._env, "", set())
        }
        for path, (in_place, plain) in changes.items():
            name = path.rpartition(".")[2]
            if (namespace := namespaces.get(path.removesuffix(name))) is not None:
                value = from_plain(plain)
                if not (in_place and _overwrite(namespace.get(name), value)):
                    namespace[name] = value
