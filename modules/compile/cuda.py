"""Records a step in a CUDA graph, and trusts the graph only once it has agreed with an eager step."""

import contextlib
import gc
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rollforge.common import ranks
from rollforge.modules.compile.dry_runs import (
    HIDDEN_TENSOR,
    RANDOM_NUMBERS,
    CompileError,
    Graph,
    trial,
)

_WARM_UP_STEPS = 3  # libraries allocate their workspaces on the first calls


def _waits(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether an operation reads a value, has a size that depends on values, or crosses devices."""
    tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
    name = op.overloadpacket.__name__
    if name in ("copy_", "_to_copy"):
        return (
            len({each.device.type for each in tensors} | {(kwargs.get("device") or args[0].device).type}) > 1
        )
    if name == "index":
        return any(index.dtype == torch.bool for index in tensors[1:])
    reads = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
    return reads and kwargs.get("output_size") is None and not all(each.is_cpu for each in tensors)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """Destroying an older graph in the middle of a capture is an error."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _SelfContained(TorchDispatchMode):
    """Refuses a step that depends on something that a replay of its graph would not follow."""

    def __init__(self, known: Iterable[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._known = {tensor.untyped_storage() for tensor in known}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = (each.untyped_storage() for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor))
        if op is not torch.ops.aten.lift_fresh.default and not self._known.issuperset(read):
            raise CompileError(HIDDEN_TENSOR)
        if _waits(op, args, kwargs or {}):  # a capture that fails on this may leave the device unusable
            raise CompileError(f"it makes the host wait for the device, in {op}")
        result = op(*args, **kwargs or {})
        made = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
        if torch.Tag.nondeterministic_seeded in op.tags and all(each.is_cpu for each in made):
            raise CompileError(RANDOM_NUMBERS)  # a graph follows the device's own generator, and no other
        self._known.update(each.untyped_storage() for each in made)
        return result


class CapturedGraph:
    """Replays `step`, which reads `arguments`. Each call copies in only the tensors that are new."""

    def __init__(
        self,
        step: Graph,
        state: list[Tensor],
        arguments: list[Tensor],
        written: list[int],
        device: torch.device,
    ) -> None:
        self._state, self._arguments, self._written = state, arguments, written
        self._gpu = gpu = torch.get_device_module(device)
        self._graph, self._device, side, before = (
            gpu.CUDAGraph(),
            device,
            gpu.Stream(device),
            gpu.current_stream(device),
        )
        self._copied: list[tuple[Tensor, int] | None] = [None] * len(arguments)
        with gpu.device(device), _without_collecting():
            try:
                side.wait_stream(before)
                with gpu.stream(side), ranks.alone():
                    for _ in range(_WARM_UP_STEPS):
                        step(arguments)
                before.wait_stream(side)
                with gpu.graph(self._graph, stream=side, capture_error_mode="thread_local"):
                    self.outputs = step(arguments)
            finally:
                gpu.set_stream(before)  # a failed capture leaves its own stream current

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        new = [index for index, tensor in enumerate(tensors) if self._is_new(index, tensor)]
        with self._gpu.device(self._device), torch.no_grad():
            if new:
                torch._foreach_copy_([self._arguments[i] for i in new], [tensors[i] for i in new])
            self._graph.replay()
            torch.autograd.graph.increment_version(self._state)  # for `_is_new`, of any graph
            for index in self._written:
                tensors[index].copy_(self._arguments[index])
            return [output.clone() for output in self.outputs]

    def _is_new(self, index: int, tensor: Tensor) -> bool:
        """PPO passes its whole rollout with each minibatch, and the graph needs it only once."""
        if tensor.is_inference():
            self._copied[index] = None
            return True
        last, self._copied[index] = self._copied[index], (tensor, tensor._version)
        return last is None or last[0] is not tensor or last[1] != tensor._version


def capture_graph(step: Graph, state: list[Tensor], arguments: list[Tensor]) -> Graph:
    """Return a graph of `step`, which updates `state` in place. It takes `arguments` for its own."""
    device, given = (
        next(x.device for x in state + arguments if not x.is_cpu),
        [tensor.clone() for tensor in arguments],
    )
    if any(tensor.is_cpu for tensor in arguments):
        raise CompileError(f"one of its arguments is on the host, and not on {device}")
    versions, changing = [tensor._version for tensor in arguments], [*state, *arguments]
    with trial(changing, device):
        with _SelfContained(changing):
            outputs = step(arguments)
        expected = [tensor.detach().clone() for tensor in (*outputs, *state)]
        written = [index for index, tensor in enumerate(arguments) if tensor._version != versions[index]]
    with trial(changing, device):
        graph = CapturedGraph(step, state, arguments, written, device)
        for output in graph.outputs:  # so that a graph that computes nothing cannot pass
            output.detach().zero_()
    with trial(changing, device):
        found = [*graph(given), *state]
        if not all(map(_agree, found, expected)):
            raise CompileError("its captured graph does not give what an eager step gives")
    if ranks.world_size() == 1:
        return graph
    with trial(
        changing, device, alone=False
    ):  # that graph left the all-reduce out. Capturing one does not run it.
        return CapturedGraph(step, state, arguments, written, device)


def _agree(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found.detach().double(), expected.double(), rtol=1e-3, atol=1e-6, equal_nan=True)
