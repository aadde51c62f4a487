"""What `spaces.py` does for one env, for `B` envs at once, on NumPy arrays or on tensors."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.envs.errors import FieldError
from rollforge.envs.spaces.codec import (
    Space,
    channels_last,
    choices_of,
    image_shape,
    joint_choices,
    named_leaves,
    named_values,
    observed_parts,
)


class BatchSpaces:
    """Translates between a batch's own observations and actions, and our flat ones.

    Args:
        observations: The space of one env.
        actions: The same.
        library: `numpy` or `torch`.
        device: Where the values are.
    """

    def __init__(self, observations: Space, actions: Space, library: Any = np, device: Any = "cpu") -> None:
        self._observations, self._actions, self._library, self._device = (
            observations,
            actions,
            library,
            device,
        )
        self._parts = observed_parts(observations)
        self._dtype = library.uint8 if image_shape(observations) else library.float32
        self._one_hot = {
            name: self._one_hot_table(leaf)
            for name, leaf in self._parts
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
        }
        starts, sizes = joint_choices(actions)
        strides = [min(math.prod(sizes[i + 1 :]), 2**62) for i in range(len(sizes))]
        self._starts, self._sizes, self._strides = map(self._integers, (starts, sizes, strides))

    def _integers(self, values: Any) -> Any:
        return self._library.asarray(np.array(values, np.int64), device=self._device)

    def _one_hot_table(self, leaf: Space) -> tuple[Any, Any]:
        """Return, for each flat entry, the choice that it belongs to and the value that turns it on."""
        starts, sizes = joint_choices(leaf)
        levels = np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=True)])
        return self._integers(np.repeat(np.arange(len(sizes)), sizes)), self._integers(levels)

    def flatten(self, observation: Any, count: int) -> Any:
        """Return a new array of [B, O]."""
        try:
            values = dict(named_values(self._observations, observation))
            parts = [
                self._flat(name, leaf, values.get(name, observation), count) for name, leaf in self._parts
            ]
        except (TypeError, ValueError, LookupError, RuntimeError) as error:
            raise FieldError(f"gave observations that do not fit its space: {error!r}") from error
        return self._library.concatenate(parts, 1)

    def _flat(self, name: str, leaf: Space, values: Any, count: int) -> Any:
        values, shape = self._library.asarray(values, device=self._device), leaf.shape or ()
        if tuple(values.shape[:1]) != (count,) or math.prod(values.shape[1:]) != math.prod(shape):
            raise FieldError(f"gave {name} the shape {list(values.shape)}, in place of {[count, *shape]}")
        if name in self._one_hot:
            choices, levels = self._one_hot[name]
            values = values.reshape(count, -1)[:, choices] == levels
        elif image_shape(leaf) and channels_last(shape) and name != "action_mask":
            values = self._library.moveaxis(values.reshape(count, *shape), -1, -3)
        return self._library.asarray(values.reshape(count, -1), dtype=self._dtype, device=self._device)

    def shape(self, action: Any) -> Any:
        """Return actions, [B] or [B, A], as new arrays in the env's own structure, types and numbering."""
        if action.ndim == 1:
            continuous, chosen = action[:, None][:, :0], action[:, None] // self._strides % self._sizes
        else:
            size = action.shape[1] - len(self._sizes)
            continuous, chosen = action[:, :size], action[:, size:].round()
        chosen = self._library.asarray(chosen, dtype=self._library.int64, device=self._device) + self._starts
        return self._fill(self._actions, self._leaves(continuous, chosen))

    def _leaves(self, continuous: Any, chosen: Any) -> Iterator[Any]:
        left = {False: continuous, True: chosen}
        for _, leaf in named_leaves(self._actions):
            whole, shape = choices_of(leaf) is not None, leaf.shape or ()
            values, left[whole] = left[whole][:, : math.prod(shape)], left[whole][:, math.prod(shape) :]
            dtype = getattr(self._library, np.dtype(leaf.dtype).name)
            yield self._library.asarray(
                values.reshape(-1, *shape), dtype=dtype, device=self._device, copy=True
            )

    def _fill(self, space: Space, leaves: Iterator[Any]) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._fill(part, leaves) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._fill(part, leaves) for part in space)
        return next(leaves)
