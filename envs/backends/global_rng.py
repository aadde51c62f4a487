"""Envs that draw from `np.random`, `random` or torch's global generator get a stream of their own."""

import importlib
import inspect
import pickle
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rollforge.envs.wrappers import layers_of


class _Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]


def _named(name: str) -> _Generator:
    """`name` is `numpy`, `python`, or a torch device."""
    if name == "numpy":
        return _Generator(np.random.get_state, np.random.set_state, lambda seed: np.random.seed(seed % 2**32))
    if name == "python":
        return _Generator(random.getstate, random.setstate, random.seed)
    torch = importlib.import_module("torch")
    device = torch.device(name)
    if device.type == "cpu":
        return _Generator(torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed)
    module = torch.get_device_module(device)
    spare = importlib.import_module("rollforge.common.devices").generator_on(device)
    return _Generator(
        lambda: module.get_rng_state(device),
        lambda state: module.set_rng_state(state, device),
        lambda seed: module.set_rng_state(spare.manual_seed(seed).get_state(), device),
    )


def _on_host() -> list[str]:
    return ["numpy", "python", "cpu"] if "torch" in sys.modules else ["numpy", "python"]


def seed_globals(seed: int) -> None:
    for name in _on_host():
        _named(name).seed(seed)


def _sample_from_numpy(space: object) -> None:
    if isinstance(space, gym.Space):
        space._np_random = np.random.Generator(np.random.get_bit_generator())  # type: ignore[attr-defined]
        parts = getattr(space, "spaces", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            _sample_from_numpy(part)


def tie_spaces_to_numpy(env: object) -> None:
    """Make `sample` of an env's spaces draw from `np.random`, and so follow the seed and be saved.

    Gymnasium gives each space a generator of its own, which `reset` does not seed.
    """
    for layer in layers_of(env):
        for _, member in inspect.getmembers_static(layer):
            _sample_from_numpy(member)
        if isinstance(layer, gym.vector.SyncVectorEnv):
            for single in layer.envs:
                tie_spaces_to_numpy(single)


class DrawWatch:
    """Tells which global generators have been used since it was made."""

    def __init__(self) -> None:
        self._before = self._states()
        self.names = tuple(self._before)
        """All that it watches."""

    @staticmethod
    def _states() -> dict[str, bytes]:
        states = {name: _named(name).get() for name in _on_host()}
        return {name: pickle.dumps(x if isinstance(x, tuple) else x.numpy()) for name, x in states.items()}

    def used(self) -> tuple[str, ...]:
        now = self._states()
        return tuple(name for name, before in self._before.items() if now[name] != before)


class GlobalUse(NamedTuple):
    """How an env uses the global generators."""

    names: tuple[str, ...] = ()
    when_made: bool = False


NO_USE = GlobalUse()


class OwnStreams:
    """Within `with`, the named global generators go on from where they were in the last such block."""

    def __init__(self, names: Sequence[str]) -> None:
        self._generators = {name: _named(name) for name in names}
        self.states = {name: each.get() for name, each in self._generators.items()}

    def _swap(self) -> None:
        others, self.states = self.states, {name: each.get() for name, each in self._generators.items()}
        for name, state in others.items():
            self._generators[name].set(state)

    def __enter__(self) -> None:
        if self._generators:
            self._swap()

    def __exit__(self, *_: object) -> None:
        if self._generators:
            self._swap()

    def seed(self, seed: int) -> None:
        with self:
            for each in self._generators.values():
                each.seed(seed)

    def restore(self, states: dict[str, Any]) -> None:
        self.states = {name: states.get(name, state) for name, state in self.states.items()}
