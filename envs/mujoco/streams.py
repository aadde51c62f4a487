"""A stream of random numbers for each world, so that none depends on how many others there are."""

import math
from typing import Any, Protocol

import numpy as np

from rollforge.envs.mujoco.physics import Physics, Rows

_GOLDEN = 0x9E3779B97F4A7C15 - 2**64
_MIXERS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


class Streams(Protocol):
    def __init__(self, physics: Physics, seeds: list[int]) -> None: ...

    def random(self, rows: Rows, size: int) -> Any:
        """Return `size` numbers from 0 to 1 for each of some worlds."""

    def normal(self, rows: Rows, size: int) -> Any: ...

    def state_dict(self) -> list[Any]: ...

    def load_state_dict(self, state: list[Any]) -> None: ...


def split_mix(counter: Any) -> Any:
    """Return the first 24 bits of SplitMix64's output (Steele et al. 2014), in signed 64-bit arithmetic."""
    for shift, factor in _MIXERS:
        counter = (counter ^ ((counter >> shift) & ((1 << 64 - shift) - 1))) * factor
    return (counter >> 40) & 0xFFFFFF


class HashStreams:
    """A hash of a counter. It takes a few array operations, and gives the same numbers on every back end."""

    def __init__(self, physics: Physics, seeds: list[int]) -> None:
        self._physics = physics
        self._strides: dict[int, Any] = {}
        starts = [np.random.SeedSequence(seed).generate_state(1, np.uint64)[0] for seed in seeds]
        self.load_state_dict(np.array(starts).view(np.int64).tolist())

    def random(self, rows: Rows, size: int) -> Any:
        physics = self._physics
        if size not in self._strides:
            self._strides[size] = physics.xp.arange(1, size + 1, device=physics.device) * _GOLDEN
        counters = physics.take(self._counters, rows)[:, None] + self._strides[size]
        physics.put(self._counters, rows, counters[:, -1])
        return split_mix(counters) / 2**24

    def normal(self, rows: Rows, size: int) -> Any:
        xp, drawn = self._physics.xp, self.random(rows, 2 * size)
        return xp.sqrt(-2 * xp.log1p(-drawn[:, :size])) * xp.cos(2 * math.pi * drawn[:, size:])

    def state_dict(self) -> list[Any]:
        return list(self._counters.tolist())

    def load_state_dict(self, state: list[Any]) -> None:
        self._counters = self._physics.upload(np.array(state, np.int64))


class GymnasiumStreams:
    """The generators that Gymnasium would give its envs."""

    def __init__(self, physics: Physics, seeds: list[int]) -> None:
        self._generators = np.array([np.random.default_rng(seed) for seed in seeds])

    def random(self, rows: Rows, size: int) -> Any:
        return np.array([generator.random(size) for generator in self._generators[rows]])

    def normal(self, rows: Rows, size: int) -> Any:
        return np.array([generator.standard_normal(size) for generator in self._generators[rows]])

    def state_dict(self) -> list[Any]:
        return [generator.bit_generator.state for generator in self._generators]

    def load_state_dict(self, state: list[Any]) -> None:
        for generator, own in zip(self._generators, state, strict=True):
            generator.bit_generator.state = own
