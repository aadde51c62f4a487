"""The one translation between an env's own values and our flat vectors. `B` is the number of rows.

Envs, batches of envs, recordings, loaded policies and exports all go through it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.envs.base import Array
from rollforge.envs.errors import FieldError
from rollforge.envs.spaces.groups import Group
from rollforge.envs.spaces.layout import (
    Space,
    choices_of,
    image_shape,
    joint_choices,
    named_leaves,
    observed_parts,
)
from rollforge.envs.spaces.part import Part

_MISFITS = (TypeError, ValueError, LookupError, RuntimeError)


def named_values(space: Space, value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the parts of a nested value under the names that `named_leaves` gives those of its space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from named_values(part, value[key], f"{name}.{key}")
    else:
        yield name, value


def _nested(space: Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, leaves) for part in space)
    return next(leaves)


def _misfit(error: Exception) -> FieldError:
    return FieldError(f"gave an observation that does not fit its space: {error!r}")


def _cast(values: Any, dtype: Any) -> Any:
    return values.astype(dtype, copy=False) if isinstance(values, np.ndarray) else values.to(dtype)


class Codec:
    """Encodes an env's observations and actions as `EnvSpec` describes them, and decodes them again.

    A value that does not fit its space raises a `FieldError`.

    Args:
        observations: The observation space of one env.
        actions: Its action space.
        groups: The groups of an env that lays out its flat vector itself. By default the space decides.
        library: `numpy`, or `torch` for batches of tensors.
        device: Where those tensors are.
    """

    def __init__(
        self,
        observations: Space,
        actions: Space,
        groups: Sequence[Group] = (),
        library: Any = np,
        device: Any = "cpu",
    ) -> None:
        self.observation_space = observations
        self.action_space = actions
        self._library = library
        leaves = dict(observed_parts(observations))
        indices = {group.name for group in groups if group.dtype == "int64"}
        self.parts = {
            name: Part(name, leaves[name], name in indices, library, device)
            for name in [group.name for group in groups] or leaves
        }
        """The observation's parts by their groups' names, in the order of the flat vector."""
        self.observation_size = sum(part.size for part in self.parts.values())
        is_image = image_shape(observations) is not None
        self.dtype = library.uint8 if is_image else library.float32
        """The type of a batch of flat observations."""
        has_pixels = any(part.is_pixels for part in self.parts.values())
        self._exact_dtype = self.dtype if has_pixels else library.float64
        self._is_vector = isinstance(observations, spaces.Box) and len(observations.shape) < 2

        self.action_parts = dict(named_leaves(actions, "action"))
        """The action's parts by name, in the order of its space."""
        self._continuous = {name for name, leaf in self.action_parts.items() if choices_of(leaf) is None}
        starts, sizes = joint_choices(actions)
        strides = [min(math.prod(sizes[place + 1 :]), 2**62) for place in range(len(sizes))]
        self._starts, self._sizes, self._strides = (
            library.asarray(np.array(each, np.int64), device=device) for each in (starts, sizes, strides)
        )

    def encode_observation(self, observation: Any) -> Array:
        """Return one observation as a new vector. Without pixels it is float64, so nothing is rounded."""
        try:
            if self._is_vector:
                flat = np.array(() if observation is None else observation, np.float64).ravel()
            else:
                given = self._by_group(observation)
                parts = [part.encode_one(given[name]) for name, part in self.parts.items()]
                flat = np.concatenate(parts, dtype=self._exact_dtype, casting="unsafe")
        except _MISFITS as error:
            raise _misfit(error) from error
        if len(flat) != self.observation_size:
            raise FieldError(f"gave an observation of size {len(flat)}, in place of {self.observation_size}")
        return flat

    def encode_observations(self, observations: Any, count: int) -> Any:
        """Return `count` observations, batched as Gymnasium batches them, as a new array of [B, O]."""
        try:
            return self.encode_parts(self._by_group(observations), count)
        except _MISFITS as error:
            raise _misfit(error) from error

    def _by_group(self, observation: Any) -> dict[str, Any]:
        return {name[1:] or "observation": x for name, x in named_values(self.observation_space, observation)}

    def encode_parts(self, given: Mapping[str, Any], count: int) -> Any:
        """Check the `count` rows of each of the observation's `parts`, and return them as [B, O]."""
        parts = (part.encode_checked(given[name], count) for name, part in self.parts.items())
        return self._library.concatenate([_cast(rows, self.dtype) for rows in parts], 1)

    def decode_observations(self, flat: Array) -> dict[str, Array]:
        """Return each of the `parts` of [B, O] as the env gave it."""
        pieces = np.split(flat, np.cumsum([part.size for part in self.parts.values()])[:-1], axis=1)
        return {name: part.decode(x) for (name, part), x in zip(self.parts.items(), pieces, strict=True)}

    def decode_action(self, action: Array) -> Any:
        """Return one action in the env's own structure, types and numbering."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return int(action) + int(space.start)
        if isinstance(space, spaces.Box) and self._continuous:
            return np.array(action, dtype=space.dtype).reshape(space.shape)
        leaves = (
            int(values[0]) if isinstance(leaf, spaces.Discrete) else np.array(values[0], leaf.dtype)
            for leaf, values in zip(
                self.action_parts.values(), self.split_actions(action[None]).values(), strict=True
            )
        )
        return _nested(space, leaves)

    def decode_actions(self, actions: Any) -> Any:
        """Return actions, [B] or [B, A], as new arrays that are batched as Gymnasium batches them."""
        library = self._library
        leaves = (
            library.asarray(values, dtype=getattr(library, np.dtype(leaf.dtype).name), copy=True)
            for leaf, values in zip(
                self.action_parts.values(), self.split_actions(actions).values(), strict=True
            )
        )
        return _nested(self.action_space, leaves)

    def split_actions(self, actions: Any) -> dict[str, Any]:
        """Return each of the `action_parts` of [B] or [B, A] in its shape and the env's numbering."""
        continuous = chosen = actions
        if actions.ndim == 1:
            chosen = actions[:, None] // self._strides % self._sizes + self._starts
        elif len(self._sizes):
            chosen = _cast(actions[:, -len(self._sizes) :].round(), self._library.int64) + self._starts
        left, parts = {True: continuous, False: chosen}, {}
        for name, leaf in self.action_parts.items():
            kind, size = name in self._continuous, math.prod(leaf.shape or ())
            parts[name] = left[kind][:, :size].reshape(-1, *leaf.shape or ())
            left[kind] = left[kind][:, size:]
        return parts

    def join_actions(self, parts: Mapping[str, Array], as_index: bool) -> Array:
        """Invert `split_actions`. With `as_index`, an action is the index of its combination of choices."""
        columns: dict[bool, list[Array]] = {True: [], False: []}
        for name, leaf in self.action_parts.items():
            rows, size = parts[name].reshape(len(parts[name]), -1), math.prod(leaf.shape or ())
            if rows.shape[1] != size:
                raise FieldError(f"has {name}s of size {rows.shape[1]}, but the env's have size {size}")
            columns[name in self._continuous].append(rows)
        if not columns[False]:
            return np.concatenate(columns[True], 1, dtype=np.float32)
        chosen = np.concatenate(columns[False], 1, dtype=np.float64) - self._starts
        for row, place in np.argwhere((chosen < 0) | (chosen >= self._sizes) | (chosen % 1 != 0))[:1]:
            first, size = self._starts[place], self._sizes[place]
            raise FieldError(
                f"has the action {chosen[row, place] + first:g} in row {row}, "
                f"but the env takes whole numbers from {first} to {first + size - 1}"
            )
        if as_index:
            return np.asarray(chosen.astype(np.int64) @ self._strides)
        return np.concatenate([*columns[True], chosen], 1, dtype=np.float32)
