"""The list of steps that a recording makes, and the buffer of each tensor that it has met."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from rollforge.modules.compile.tape.library import RANK, Library, name_of
from rollforge.modules.compile.tape.steps import Buffer, Lookup, Map, Step, View, constant, scratch


class Unsupported(Exception):
    """The library has no kernel for these arguments, so PyTorch will run the operation."""


def operations(names: str) -> list[Any]:
    """Return the overloads of `aten` with these names, such as `exp add.Tensor`."""
    parts = (name.partition(".") for name in names.split())
    return [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in parts]


def storage_of(tensor: Tensor) -> StorageWeakRef:
    """Return what identifies a tensor's memory, without keeping that alive."""
    return StorageWeakRef(tensor.untyped_storage())


class Writer:
    """Appends steps, with the broadcasting and the casts that PyTorch's operations imply.

    Args:
        library: It says which kernels there are.
    """

    def __init__(self, library: Library) -> None:
        self._library = library
        self.steps: list[Step] = []
        self.buffers: dict[StorageWeakRef, Buffer] = {}
        self._constants: dict[tuple[str, torch.dtype], View] = {}

    def view(self, tensor: Tensor) -> View:
        """A tensor in memory that is new gets a scratch buffer."""
        size = tensor.untyped_storage().nbytes()
        buffer = self.buffers.setdefault(storage_of(tensor), Buffer(size))
        buffer.size = max(buffer.size, size)
        return View(buffer, tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def keep(self, tensor: Tensor) -> None:
        """Give a tensor its present values in every replay."""
        memory = tensor.clone(memory_format=torch.contiguous_format)
        kept = scratch(tensor.shape, tensor.dtype)
        kept.buffer.memory = memory
        self._map("copy", self.view(tensor), [kept])

    def copy(self, target: View, source: Tensor | float) -> None:
        self._map("copy", target, [self._operand(source, target.dtype)])

    def compute(self, name: str, result: Tensor, operands: Sequence[Any], dtype: torch.dtype) -> None:
        """Apply an operation of the library to operands that are first cast to `dtype`."""
        dtype = torch.float32 if dtype == torch.bfloat16 else dtype
        if not self._library.operation(name, dtype):
            raise Unsupported
        dtypes = [torch.bool, dtype, dtype] if name == "where" else [dtype] * len(operands)
        views = list(map(self._operand, operands, dtypes))
        target = self.view(result)
        # Along an axis on which no operand varies, the result is computed once.
        spread = [view.broadcast(target.shape).strides for view in views]
        shape = [
            size if any(strides) else min(size, 1)
            for size, *strides in zip(target.shape, *spread, strict=True)
        ]
        if tuple(shape) == target.shape and target.dtype != torch.bfloat16:
            self._map(name, target, views)
            return
        computed = scratch(shape, torch.float32 if target.dtype == torch.bfloat16 else target.dtype)
        self._map(name, computed, views)
        self._map("copy", target, [self._cast(computed, target.dtype)])

    def reduce(self, name: str, target: View, source: Tensor) -> None:
        if not (source.numel() and self._library.transfer(name, target.dtype)):
            raise Unsupported
        self._map(name, target, [self._operand(source, target.dtype)])

    def look_up(self, lookup: Lookup) -> None:
        dense = lookup.dense
        if len(dense.shape) >= RANK or not self._library.transfer(lookup.transfer, dense.dtype):
            raise Unsupported
        if math.prod(dense.shape):
            self.steps.append(lookup)

    def _operand(self, value: Tensor | float, dtype: torch.dtype) -> View:
        if isinstance(value, Tensor):
            return self._cast(self.view(value), dtype)
        if isinstance(value, complex) or (isinstance(value, int) and abs(value) >= 2**63):
            raise Unsupported
        if (repr(value), dtype) not in self._constants:
            self._constants[repr(value), dtype] = constant(value, dtype)
        return self._constants[repr(value), dtype]

    def _cast(self, view: View, dtype: torch.dtype) -> View:
        if view.dtype == dtype:
            return view
        if torch.bfloat16 in (view.dtype, dtype) and torch.float32 not in (view.dtype, dtype):
            return self._cast(self._cast(view, torch.float32), dtype)
        name = "ne" if dtype == torch.bool else f"to_{name_of(dtype)}"
        if not self._library.operation(name, view.dtype):
            raise Unsupported
        result = scratch(view.shape, dtype)
        self._map(name, result, [view, self._operand(0, view.dtype)] if name == "ne" else [view])
        return result

    def _map(self, name: str, result: View, operands: Sequence[View]) -> None:
        result, *operands = (view.broadcast(result.shape).squeezed() for view in (result, *operands))
        if len(result.shape) > RANK or not self._library.transfer("load", result.dtype):
            raise Unsupported
        if math.prod(result.shape):
            self.steps.append(Map(name, result, tuple(operands)))
