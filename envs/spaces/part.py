"""One part of an observation, as a stretch of the flat vector. `B` is the number of rows."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.envs.base import Array
from rollforge.envs.errors import FieldError
from rollforge.envs.spaces.layout import Space, channels_last, image_shape, is_mask, joint_choices


class Part:
    """Encodes the values of one plain space for a `Codec`. With `is_index`, a discrete one stays a number."""

    def __init__(self, name: str, space: Space, is_index: bool, library: Any, device: Any) -> None:
        self.name = name
        self.space = space
        self.shape = tuple(space.shape or ())
        self._library = library
        self._device = device
        self.is_pixels = image_shape(space) is not None
        self.moves_channels = self.is_pixels and channels_last(self.shape) and not is_mask(name)
        self.is_one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not is_index
        self.may_be_additive = is_mask(name) and isinstance(space, spaces.Box) and bool((space.low < 0).any())
        self._is_plain = not (self.is_one_hot or self.may_be_additive)
        self.size = spaces.flatdim(space) if self.is_one_hot else math.prod(self.shape)
        if self.is_one_hot:
            starts, sizes = joint_choices(space)
            levels = [start + level for start, n in zip(starts, sizes, strict=True) for level in range(n)]
            self._choices = library.asarray(np.repeat(np.arange(len(sizes)), sizes), device=device)
            self._levels = library.asarray(np.array(levels), device=device)

    def encode_one(self, value: Any) -> Array:
        """Check one value, and return it as [size]. The usual ones need no more than a glance."""
        space = self.space
        is_exact = isinstance(value, np.ndarray) and value.shape == self.shape and value.dtype == space.dtype
        if is_exact and self._is_plain:
            return np.ravel(np.moveaxis(value, -1, -3) if self.moves_channels else value)
        is_option = isinstance(value, int | np.integer) and self.is_one_hot and not self.shape
        if is_option and 0 <= value - self._levels[0] < self.size:
            return np.asarray(self._levels == value)
        return np.asarray(self.encode_checked(self._numbers(value)[None], 1)[0])

    def encode_checked(self, values: Any, count: int) -> Any:
        """Check `count` rows of values, and return them as [B, size]."""
        values = self._arranged(self._numbers(values), count)
        self._require_bytes(values)
        rows = self.encode(values)
        if self._library is np:  # a check of tensors would make the host wait for their device
            self._require_options(values, rows)
        return rows

    def _numbers(self, values: Any) -> Any:
        if values is None:
            raise TypeError(f"{self.name} is None")
        if self._library is not np:
            return self._library.asarray(values, device=self._device)
        values = np.asarray(values)
        return values if values.dtype.kind in "biuf" else values.astype(np.float64)

    def _arranged(self, values: Any, count: int) -> Any:
        """Return values as [B, *shape]. A picture may have its channels at the other end than its space."""
        given, wanted = tuple(values.shape[1:]), self.shape
        if values.ndim and values.shape[0] == count and math.prod(given) == math.prod(wanted):
            if given != wanted and len(given) == len(wanted) > 2:
                for source, destination in ((-1, -3), (-3, -1)):
                    moved = self._library.moveaxis(values, source, destination)
                    if tuple(moved.shape[1:]) == wanted:
                        return moved
            sides = [[side for side in shape if side != 1] for shape in (given, wanted)]
            if sides[0] == sides[1] or min(map(len, sides)) < 2:
                return values.reshape(count, *wanted)
        raise FieldError(f"gave {self.name} the shape {list(values.shape)}, in place of {[count, *wanted]}")

    def _require_bytes(self, values: Any) -> None:
        """Refuse pixels that a cast to uint8 would change."""
        if not self.is_pixels or values.dtype == self._library.uint8:
            return
        if not ((values >= 0) & (values <= 255) & (values % 1 == 0)).all():
            raise FieldError(
                f"gave {self.name} as {values.dtype} values from {float(values.min()):.3g} to "
                f"{float(values.max()):.3g}, but its space is uint8: give whole numbers from 0 to 255, "
                "or make the space float32 with these bounds"
            )

    def encode(self, values: Any) -> Any:
        """Turn [B, *shape] into [B, size]."""
        if self.moves_channels:
            values = values.swapaxes(-1, -2).swapaxes(-2, -3)
        rows = values.reshape(-1, math.prod(self.shape)) if self.size else values.reshape(len(values), 0)
        if self.is_one_hot:
            return rows[:, self._choices] == self._levels
        if self.may_be_additive:  # then 0 allows an option, and a negative number forbids it
            return (rows > 0) | ((rows == 0) & ~(rows > 0).any(1)[:, None])
        return rows

    def _require_options(self, values: Array, encoded: Array) -> None:
        """Refuse a discrete value that turned none of its entries on."""
        if self.is_one_hot and np.count_nonzero(encoded) != values.size:
            row = np.flatnonzero(encoded.sum(1) != math.prod(self.shape))[0]
            raise FieldError(f"gave {self.name} the value {values[row]}, which is not in {self.space}")

    def decode(self, rows: Array) -> Array:
        """Turn [B, size] back into [B, *shape]."""
        if self.is_one_hot:
            rows = self._levels[rows.nonzero()[1]]
        if self.moves_channels:
            *frames, height, width, channels = self.shape
            rows = np.moveaxis(rows.reshape(-1, *frames, channels, height, width), -3, -1)
        return rows.reshape(-1, *self.shape).astype(np.uint8 if self.is_pixels else rows.dtype, copy=False)
