"""Replays a recorded step: stretches in the library, and between them the operations that PyTorch runs."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rollforge.common.errors import RollforgeError
from rollforge.modules.compile.tape.assembly import ARENA, Layout, Stretch, kernels_of
from rollforge.modules.compile.tape.fusion import fuse
from rollforge.modules.compile.tape.library import Library
from rollforge.modules.compile.tape.steps import Buffer, Call, Step, View

_LARGEST_KEPT_ARENA = 2**24  # bytes


class _Arena(threading.local):
    """Memory that is freed after each step goes back to the system, which must then clear its pages again."""

    kept = torch.empty(0, dtype=torch.uint8)

    def take(self, size: int) -> Tensor:
        """Return at least so many bytes, which are good until the next call."""
        if self.kept.nbytes >= size:
            return self.kept
        with torch.inference_mode(False):
            arena = torch.empty(size, dtype=torch.uint8)
        if size <= _LARGEST_KEPT_ARENA:
            self.kept = arena
        return arena


_arena = _Arena()


def leaves(nest: Any) -> list[Any]:
    """Return what an operation's arguments or results hold, in their lists and keywords too."""
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, list | tuple) and not isinstance(nest, View):
        return [leaf for part in nest for leaf in leaves(part)]
    return [nest]


def substituted(nest: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(nest, kind):
        return replace(nest)
    if isinstance(nest, dict):
        return {key: substituted(part, kind, replace) for key, part in nest.items()}
    return [substituted(part, kind, replace) for part in nest] if isinstance(nest, list | tuple) else nest


class Tape:
    """Does what the recorded step did, for other arguments of the same shapes and dtypes.

    Tapes share their scratch memory, which is called the arena.

    Args:
        library: Runs the stretches.
        steps: What was recorded.
        arguments: The buffers of the step's arguments, which are contiguous.
        outputs: The step's results, each in a buffer of its own.
        state: The buffer of each other tensor that the step may use.
    """

    def __init__(
        self,
        library: Library,
        steps: list[Step],
        arguments: Sequence[Buffer],
        outputs: Sequence[View],
        state: dict[Tensor, Buffer],
    ) -> None:
        kernels = list(kernels_of(fuse(steps)))
        self._replay, self._outputs = library.replay, outputs
        self._layout = layout = Layout(kernels, [*arguments, *(view.buffer for view in outputs)])
        self._state = [tensor for tensor, buffer in state.items() if buffer in layout.places]
        self._state_addresses = list(map(Tensor.data_ptr, self._state))
        self._fixed = {slot: x.memory for x, (slot, _) in layout.places.items() if x.memory is not None}
        self._slots = (ctypes.c_void_p * layout.slot_count)()
        for slot, memory in self._fixed.items():
            self._slots[slot] = memory.data_ptr()
        self.parts: list[Stretch | Call] = []
        self._expired: list[list[int]] = []
        """For each part, the slots of PyTorch's results that are not needed after it."""
        self._cut(kernels, library)
        self._is_native = len(self.parts) == 1 and not isinstance(self.parts[0], Call)

    def _cut(self, kernels: Sequence[Any], library: Library) -> None:
        held: list[Buffer] = []
        done = 0
        for is_call, run in itertools.groupby(kernels, lambda kernel: isinstance(kernel, Call)):
            for part in [[call] for call in run] if is_call else [list(run)]:
                self.parts.append(part[0] if is_call else Stretch(part, self._layout, library))
                done += len(part)
                if is_call:
                    held += [view.buffer for view in part[0].results.values() if view.buffer.is_scratch]
                expired = [buffer for buffer in held if self._layout.last_uses[buffer] < done]
                held = [buffer for buffer in held if buffer not in expired]
                self._expired.append([self._layout.places[buffer][0] for buffer in expired])

    def is_current(self) -> bool:
        """Whether the state is still where it was. Assigning to a tensor's `data` moves it."""
        return self._state_addresses == list(map(Tensor.data_ptr, self._state))

    def __call__(self, arguments: list[Tensor]) -> list[Tensor]:
        size = self._layout.arena_size  # an operation of PyTorch's may replay another tape
        arena = _arena.take(size) if self._is_native else torch.empty(size, dtype=torch.uint8)
        outputs = [torch.empty(view.shape, dtype=view.dtype) for view in self._outputs]
        given = [arena, *arguments, *outputs]
        self._slots[ARENA : len(given)] = list(map(Tensor.data_ptr, given))
        if self._is_native:
            self._run(self.parts[0], self._slots)
            return outputs
        memory = self._fixed | dict(enumerate(given))
        with torch.autocast("cpu", enabled=False), torch.no_grad():  # the tape has the casts
            for part, expired in zip(self.parts, self._expired, strict=True):
                if isinstance(part, Stretch):
                    self._run(part, self._slots)
                else:
                    self._call(part, memory)
                for slot in expired:
                    del memory[slot]
        return [memory[slot] for slot in range(1 + len(arguments), len(given))]

    @torch.inference_mode(False)
    def bind(self, arguments: list[Tensor]) -> tuple[Callable[[], None], list[Tensor]]:
        """Return a call that replays the step on these very tensors, and the results that it overwrites."""
        outputs = [torch.empty(view.shape, dtype=view.dtype) for view in self._outputs]
        if not self._is_native or self._layout.arena_size > _LARGEST_KEPT_ARENA:

            def copy_results() -> None:
                for output, result in zip(outputs, self(arguments), strict=True):
                    output.copy_(result)

            return copy_results, outputs
        given = [_arena.take(self._layout.arena_size), *arguments, *outputs]
        slots = type(self._slots)(*self._slots)
        slots[ARENA : len(given)] = list(map(Tensor.data_ptr, given))
        slots.tensors = given  # type: ignore[attr-defined]  # so that they live as long as their addresses
        return functools.partial(self._run, self.parts[0], slots), outputs

    def _run(self, stretch: Any, slots: Any) -> None:
        if size := self._replay(stretch.address, ctypes.addressof(slots), torch.get_num_threads()):
            raise IndexError(f"an index is out of bounds for a dimension with size {size}")

    def _call(self, call: Call, memory: dict[int, Tensor]) -> None:
        def tensor_of(view: View) -> Tensor:
            slot, start = self._layout.places[view.buffer]
            base = memory[slot]
            start += int(base.storage_offset()) * base.itemsize
            offset = start // view.dtype.itemsize + view.offset
            tensor = torch.empty(0, dtype=view.dtype)
            return tensor.set_(base.untyped_storage(), offset, view.shape, view.strides)

        arguments, keywords = substituted((call.arguments, call.keywords), View, tensor_of)
        torch.set_grad_enabled(call.has_gradients)  # some kernels save more for a backward pass
        returned = leaves(call.operation(*arguments, **keywords))
        for place, view in call.results.items():
            slot = self._layout.places[view.buffer][0]
            memory[slot] = _laid_out_as(view, returned[place], call)
            self._slots[slot] = memory[slot].data_ptr()


def _laid_out_as(view: View, tensor: Tensor, call: Call) -> Tensor:
    if (tensor.shape, tensor.dtype) != (view.shape, view.dtype):
        raise RollforgeError(
            f"the shape or dtype of what {call.operation} returns changes between steps, "
            "so it cannot be replayed. Pass --model.compile false"
        )
    if tensor.stride() == view.strides:
        return tensor
    return torch.empty_strided(view.shape, view.strides, dtype=view.dtype).copy_(tensor)
