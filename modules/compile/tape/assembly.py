"""Lays a tape out: where each buffer lies, and the words that the library reads (see `native/tape.h`)."""

import array
from collections.abc import Iterator, Sequence
from typing import cast

from rollforge.modules.compile.tape.fusion import Group
from rollforge.modules.compile.tape.library import RANK, Library
from rollforge.modules.compile.tape.loops import Loop, Port, loops_of, merge_axes
from rollforge.modules.compile.tape.steps import Buffer, Call, Lookup, Map, Product, View

Kernel = Loop | Product | Lookup | Call

ARENA = 0
"""The slot of the block in which scratch buffers lie."""

_END, _LOOP, _PRODUCT, _LOOKUP = range(4)
_ALIGNMENT = 64


def kernels_of(groups: Sequence[Group]) -> Iterator[Kernel]:
    last_reads = {x.buffer: index for index, group in enumerate(groups) for s in group.steps for x in s.reads}
    for index, group in enumerate(groups):
        if isinstance(first := group.steps[0], Map):
            maps = cast(list[Map], group.steps)
            yield from loops_of(maps, lambda x, now=index: not x.is_scratch or last_reads.get(x, 0) > now)  # type: ignore[misc]
        else:
            yield first


def _views_of(kernel: Kernel) -> list[View]:
    if isinstance(kernel, Loop):
        return [port.view for port in kernel.inputs + kernel.outputs]
    return [*kernel.reads, *(kernel.results.values() if isinstance(kernel, Call) else [kernel.result])]


class Layout:
    """Gives each buffer a slot, which holds an address, and an offset from that in bytes.

    Scratch buffers share the arena, in which one takes the place of another that is no longer needed.

    Args:
        kernels: The tape.
        given: The buffers that get the slots after the arena's, in this order.
    """

    def __init__(self, kernels: Sequence[Kernel], given: Sequence[Buffer]) -> None:
        self.last_uses = {x.buffer: index for index, kernel in enumerate(kernels) for x in _views_of(kernel)}
        returned = {
            x.buffer for kernel in kernels if isinstance(kernel, Call) for x in kernel.results.values()
        }
        apart = [x for x in self.last_uses if x in returned or x.memory is not None or not x.is_scratch]
        self.places = {x: (slot, 0) for slot, x in enumerate(dict.fromkeys([*given, *apart]), ARENA + 1)}
        self.slot_count = len(self.places) + 1
        self.arena_size = 0
        in_use: list[Buffer] = []
        for index, kernel in enumerate(kernels):
            in_use = [buffer for buffer in in_use if self.last_uses[buffer] >= index]
            for view in _views_of(kernel):
                if view.buffer not in self.places:
                    self._fit(view.buffer, in_use)

    def _fit(self, buffer: Buffer, in_use: list[Buffer]) -> None:
        """Put a buffer in the first gap that is wide enough. `in_use` is kept in the order of the arena."""
        start = position = 0
        for other in in_use:
            offset = self.places[other][1]
            if start + buffer.size <= offset:
                break
            start = -(-(offset + other.size) // _ALIGNMENT) * _ALIGNMENT
            position += 1
        in_use.insert(position, buffer)
        self.places[buffer] = (ARENA, start)
        self.arena_size = max(self.arena_size, start + buffer.size)


class Stretch:
    """Consecutive kernels of the library, as the words that its `replay` takes.

    Args:
        kernels: None of them is a `Call`.
        layout: Where their buffers lie.
        library: It has the addresses of their operations.
    """

    def __init__(self, kernels: Sequence[Kernel], layout: Layout, library: Library) -> None:
        self._places, self._library = layout.places, library
        self._words = array.array("q")
        for kernel in kernels:
            kind, words = self._encode(kernel)
            self._words.extend([kind, len(words), *words])
        self._words.extend([_END, 0])
        self.address = self._words.buffer_info()[0]

    def _encode(self, kernel: Kernel) -> tuple[int, list[int]]:
        if isinstance(kernel, Loop):
            return _LOOP, self._loop(kernel)
        if isinstance(kernel, Lookup):
            return _LOOKUP, self._lookup(kernel)
        assert isinstance(kernel, Product)
        left, right = kernel.reads
        return _PRODUCT, [*left.shape, right.shape[-1], *self._views(kernel.result, left, right)]

    def _views(self, *views: View) -> Iterator[int]:
        for view in views:
            slot, start = self._places[view.buffer]
            yield from (slot, start + view.offset * view.dtype.itemsize)
            yield from [0] * (RANK - len(view.strides))
            yield from (stride * view.dtype.itemsize for stride in view.strides)

    def _port(self, port: Port) -> list[int]:
        transfer = self._library.transfer(port.transfer, port.view.dtype) if port.transfer else 0
        return [*self._views(port.view), port.register, transfer]

    def _loop(self, loop: Loop) -> list[int]:
        words = [*loop.shape, *loop.tile, loop.shared_axis, loop.registers]
        words += [len(loop.inputs), len(loop.instructions), len(loop.outputs)]
        for port in loop.inputs:
            words += self._port(port)
        for operation, dtype, result, operands in loop.instructions:
            words += [self._library.operation(operation, dtype), result, *(*operands, 0, 0)[:3]]
        for port in loop.outputs:
            words += self._port(port)
        return words

    def _lookup(self, lookup: Lookup) -> list[int]:
        dense, table, index = views = merge_axes([lookup.dense, lookup.table, lookup.indices], reorder=False)
        if index.strides[-1] or dense.strides[-1] != 1:  # a run has one index, and is contiguous in `dense`
            views = [x._replace(shape=(*x.shape[1:], 1), strides=(*x.strides[1:], 0)) for x in views]
        transfer = self._library.transfer(lookup.transfer, dense.dtype)
        stride = lookup.stride * table.dtype.itemsize
        return [*views[0].shape, *self._views(*views), lookup.size, stride, lookup.lowest_index, transfer]
