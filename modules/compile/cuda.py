"""Records a step in a CUDA graph, and trusts the graph only once it has agreed with an eager step."""

import contextlib
import gc
import itertools
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rollforge.common import ranks
from rollforge.common.errors import CompileError
from rollforge.modules.compile.dry_runs import (
    HIDDEN_TENSOR,
    RANDOM_NUMBERS,
    Graph,
    trial,
)

_WARM_UP_STEPS = 3  # libraries allocate their workspaces on the first calls
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FACTORIZING = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_lstsq"}
"""These read from the device whether they have succeeded."""


def _waits(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether an operation reads a value, has a size that depends on values, or crosses devices."""
    tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
    name = op.overloadpacket.__name__
    if name in ("copy_", "_to_copy"):
        target = kwargs.get("device") or args[0].device
        return len({target.type, *(each.device.type for each in tensors)}) > 1
    if all(each.is_cpu for each in tensors):
        return False
    if name in _INDEXING:
        is_filling = name != "index" and args[2].is_cpu  # `x[mask] = 0.0` becomes `masked_fill_`
        indices = [index for index in args[1] if index is not None]
        return any(index.is_cpu or (index.dtype == torch.bool and not is_filling) for index in indices)
    if name in ("masked_fill", "masked_fill_"):
        return isinstance(args[2], Tensor) and not args[2].is_cpu
    if name == "lift_fresh" or name in _FACTORIZING:  # the first has just been uploaded from a list
        return True
    reads = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
    return reads and kwargs.get("output_size") is None


@contextlib.contextmanager
def _noting_gradients(state: list[Tensor]) -> Iterator[list[Tensor]]:
    """Yield a list that gains each tensor of `state` for which a gradient is computed."""
    trained: list[Tensor] = []
    with contextlib.ExitStack() as hooks:
        for tensor in state:
            if tensor.requires_grad:
                hooks.enter_context(tensor.register_hook(lambda _, tensor=tensor: trained.append(tensor)))
        yield trained


def _is_in_a_live_graph(parameter: Tensor) -> bool:
    """A parameter's autograd node lives only while a graph holds it, so a mark on it outlasts no other."""
    get_gradient_edge(parameter).node.metadata["rollforge"] = True  # type: ignore[index]
    return bool(get_gradient_edge(parameter).node.metadata.pop("rollforge", False))  # type: ignore[attr-defined]


@contextlib.contextmanager
def _without_waiting(gpu: Any) -> Iterator[None]:
    """Have PyTorch raise on the waits that `_waits` does not know."""
    before = gpu.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # it calls itself a prototype
        gpu.set_sync_debug_mode("error")
        try:
            yield
        finally:
            gpu.set_sync_debug_mode(before)


@contextlib.contextmanager
def _with_new_workspaces() -> Iterator[None]:
    """Have cuBLAS work in the graph's own memory. A shared workspace is freed with any graph that used it."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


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
    """Replays `step`, which reads `arguments`. Each call copies in only the tensors that are new.

    The step is cut into one CUDA graph before each all-reduce and one after the last. NCCL needs all ranks
    to capture a collective or none, and this way a rank that runs eagerly still matches the others.
    """

    def __init__(
        self,
        step: Graph,
        state: list[Tensor],
        arguments: list[Tensor],
        written: list[int],
        device: torch.device,
    ) -> None:
        self._state, self._arguments, self._written = state, arguments, written
        self._device = device
        self._gpu = gpu = torch.get_device_module(device)
        self._graphs: list[Any] = []
        self._totals: list[Tensor] = []
        self._copied: list[tuple[Tensor, int] | None] = [None] * len(arguments)
        side, before = gpu.Stream(device), gpu.current_stream(device)
        with gpu.device(device), _without_collecting():
            try:
                side.wait_stream(before)
                with gpu.stream(side), _without_waiting(gpu):
                    for _ in range(_WARM_UP_STEPS):
                        step(arguments)
                before.wait_stream(side)
                self.outputs = self._capture(step, side)
            finally:
                gpu.set_stream(before)  # a failed capture leaves its own stream current

    def _capture(self, step: Graph, stream: Any) -> list[Tensor]:
        gpu, capturing = self._gpu, contextlib.ExitStack()
        options = {"pool": gpu.graph_pool_handle(), "stream": stream, "capture_error_mode": "thread_local"}

        def begin() -> None:
            self._graphs.append(gpu.CUDAGraph())
            capturing.enter_context(gpu.graph(self._graphs[-1], **options))

        def cut(total: Tensor) -> None:
            capturing.close()
            self._totals.append(total)
            begin()

        with _with_new_workspaces(), capturing, ranks.summing_by(cut):
            begin()
            return step(self._arguments)

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        new = [index for index, tensor in enumerate(tensors) if self._is_new(index, tensor)]
        with self._gpu.device(self._device), torch.no_grad():
            if new:
                torch._foreach_copy_([self._arguments[i] for i in new], [tensors[i] for i in new])
            for graph, total in itertools.zip_longest(self._graphs, self._totals):
                graph.replay()
                if total is not None:
                    ranks.sum_in_place(total)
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


def capture_graph(step: Graph, state: list[Tensor], arguments: list[Tensor], device: torch.device) -> Graph:
    """Return a graph of `step`, which updates `state` in place. It takes `arguments` for its own."""
    if any(tensor.is_cpu for tensor in arguments):
        raise CompileError(f"one of its arguments is on the host, and not on {device}")
    given, changing = [tensor.clone() for tensor in arguments], [*arguments, *state]
    versions = [tensor._version for tensor in arguments]
    with trial(changing, device):
        with _noting_gradients(state) as trained, _SelfContained(changing):
            outputs = step(arguments)
        expected = [tensor.detach().clone() for tensor in (*outputs, *state)]
        written = [index for index, tensor in enumerate(arguments) if tensor._version != versions[index]]
    if any(map(_is_in_a_live_graph, trained)):
        # That graph's nodes belong to the default stream, and a gradient through them would spoil a capture.
        raise CompileError("a tensor that was computed from its parameters is still kept. Detach it")
    with trial(changing, device):
        graph = CapturedGraph(step, state, arguments, written, device)
        for output in graph.outputs:  # so that a graph that computes nothing cannot pass
            output.zero_()
    with trial(changing, device):
        found = [*graph(given), *state]
        if not all(map(_agree, found, expected)):
            raise CompileError("its captured graph does not give what an eager step gives")
    return graph


def _agree(found: Tensor, expected: Tensor) -> bool:
    return torch.allclose(found.detach().double(), expected.double(), rtol=1e-3, atol=1e-6, equal_nan=True)
