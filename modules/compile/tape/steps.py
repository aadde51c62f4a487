"""What a tape is made of: views of buffers, and the steps that read and write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


@dataclass(eq=False)
class Buffer:
    """A block of memory.

    Args:
        size: Its bytes.
        is_scratch: Whether it matters only within one replay, so that the tape may reuse it or do without.
        is_argument: Whether the caller passes it, in which case it may be part of another, or of the state.
        memory: A tensor that starts where it starts, if it is the same in every replay.
    """

    size: int
    is_scratch: bool = True
    is_argument: bool = False
    memory: Tensor | None = None

    @property
    def is_the_callers(self) -> bool:
        """Whether it is an argument or a part of the state."""
        return self.is_argument or (self.memory is not None and not self.is_scratch)


class View(NamedTuple):
    """A tensor's place in a buffer. Its offset and strides count entries."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def broadcast(self, shape: Sequence[int]) -> "View":
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(shape), strides=(*[0] * (len(shape) - len(strides)), *strides))

    def along(self, axes: Sequence[int]) -> "View":
        """Keep these axes, in this order."""
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes), strides=tuple(self.strides[axis] for axis in axes)
        )

    def squeezed(self) -> "View":
        return self.along([axis for axis, size in enumerate(self.shape) if size != 1])

    def may_overlap(self, other: "View") -> bool:
        own, others = self.buffer, other.buffer
        if own is not others:
            return (own.is_argument or others.is_argument) and own.is_the_callers and others.is_the_callers
        return self._start < other._end and other._start < self._end

    @property
    def _start(self) -> int:
        return self.offset * self.dtype.itemsize

    @property
    def _end(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (self.offset + last + 1) * self.dtype.itemsize


def scratch(shape: Sequence[int], dtype: torch.dtype) -> View:
    """Return a contiguous view of a new buffer."""
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return View(Buffer(math.prod(shape) * dtype.itemsize), dtype, 0, tuple(shape), strides)


def constant(value: float, dtype: torch.dtype) -> View:
    memory = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None).to(dtype)
    return View(Buffer(dtype.itemsize, memory=memory), dtype, 0, (), ())


REDUCTIONS = ("sum", "amax", "amin")


class Map(NamedTuple):
    """An operation of the library, `copy` or a reduction, on views of one shape.

    A reduction's result has the stride 0 along the axes that it reduces.
    """

    operation: str
    result: View
    reads: tuple[View, ...]


class Product(NamedTuple):
    """Matrix products, all [count, rows, columns]."""

    result: View
    reads: tuple[View, View]


class Lookup(NamedTuple):
    """A `load` from those places of `table` that `indices` name, or a `store` or `sum` into them.

    The three views have one shape, and that of `table` lacks the indexed axis, which has `size` and `stride`.
    """

    transfer: str
    dense: View
    table: View
    indices: View
    size: int
    stride: int
    lowest_index: int

    @property
    def _whole_table(self) -> View:
        table = self.table
        return table._replace(shape=(*table.shape, self.size), strides=(*table.strides, self.stride))

    @property
    def result(self) -> View:
        return self.dense if self.transfer == "load" else self._whole_table

    @property
    def reads(self) -> tuple[View, ...]:
        return (self.indices, self._whole_table if self.transfer == "load" else self.dense)


class Call(NamedTuple):
    """An operation that PyTorch runs. Views stand for its tensors, and it may write to any of them.

    `results` has a view for each new tensor that it returns, by the tensor's place among them all.
    """

    operation: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    reads: tuple[View, ...]
    results: dict[int, View]
    has_gradients: bool


Step = Map | Product | Lookup | Call
