"""Functions of tensors and gradient steps that run eagerly, or as one compiled call."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from rollforge.common.devices import upload
from rollforge.common.errors import log
from rollforge.common.meter import Meter
from rollforge.envs.base import Array
from rollforge.modules.compile.cpu import compile_graph
from rollforge.modules.compile.cuda import capture_graph
from rollforge.modules.compile.dry_runs import CompileError, Graph

Key = TypeVar("Key")

_MAX_GRAPHS = 32
_capturing: "weakref.WeakSet[Compiled[Any]]" = weakref.WeakSet()


def release_captured_graphs() -> None:
    """Call this before a process group ends: NCCL cannot shut down while a graph holds its all-reduce."""
    for each in _capturing:
        each.graphs.clear()


class Compiled(Generic[Key]):
    """Calls `function(**tensors)`, which returns a dict of tensors.

    To be compiled, it must depend on nothing but its arguments and `state`, change `state` only in
    place, draw no random numbers and never branch on a tensor's value. Python numbers are baked in.
    It is compiled once for each combination of argument shapes, and of values that are not tensors.

    Args:
        name: What messages call it.
        function: It may take gradients and step `Adam`.
        state: Returns every other tensor that it reads or writes.
        enabled: False runs it as it is. So does a failure to compile, with a notice.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., dict[Key, Tensor]],
        state: Callable[[], Iterable[Tensor]],
        enabled: bool,
    ) -> None:
        self._name, self._function, self._state, self.enabled = name, function, state, enabled
        self.graphs: dict[Any, tuple[Graph, list[Key]]] = {}

    def __call__(self, **arguments: Any) -> dict[Key, Tensor]:
        if not self.enabled:
            return self._function(**arguments)
        tensors = [value.contiguous() for value in arguments.values() if isinstance(value, Tensor)]
        signature = (*arguments, *[x.shape if isinstance(x, Tensor) else repr(x) for x in arguments.values()])
        if signature not in self.graphs:
            try:
                self.graphs[signature] = self._compile(arguments)
            except CompileError as error:
                log.info(f"The {self._name} runs eagerly, since it could not be compiled: {error}")
                self.enabled = False
                return self._function(**arguments)
        graph, keys = self.graphs[signature]
        return dict(zip(keys, graph(tensors), strict=True))

    def on_host(self, device: torch.device, **tensors: Tensor) -> dict[Key, Array]:
        """Run on `device`, from CPU tensors to arrays. Acting is so short that even an idle move shows."""
        if device.type == "cpu" and self.enabled:
            return {key: values.numpy() for key, values in self(**tensors).items()}
        results = self(**{name: upload(tensor, device) for name, tensor in tensors.items()})
        return {key: values.numpy(force=True) for key, values in results.items()}

    @torch.inference_mode(False)
    def _compile(self, given: dict[str, Any]) -> tuple[Graph, list[Key]]:
        keys: list[Key] = []
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        for name in given.keys() - tensors.keys():
            if not isinstance(given[name], bool | int | float | str | None):
                raise CompileError(f"its argument {name} is neither a tensor nor a plain value")
        if len(self.graphs) >= _MAX_GRAPHS:
            raise CompileError(
                f"it was given {_MAX_GRAPHS} different shapes or values. Pass numbers as tensors"
            )

        def positional(arguments: list[Tensor]) -> list[Tensor]:
            results = self._function(**given | dict(zip(tensors, arguments, strict=True)))
            keys[:] = results
            return list(results.values())

        arguments = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors.values()]
        state = list(dict.fromkeys(self._state()))
        if all(tensor.is_cpu for tensor in state + arguments):
            return compile_graph(self._name, positional, state, arguments), keys
        _capturing.add(self)
        return capture_graph(positional, state, arguments), keys


Update = Callable[..., dict[str, Tensor]]
Names = tuple[str, ...]


class Updater:
    """Calls `update(**tensors)`: plain autograd code that steps `Adam` and returns scalar metrics.

    Args:
        update: The gradient step. `Compiled` says what it may do.
        state: Returns every other tensor that the step reads or writes.
        compiled: False runs `update` as it is.
    """

    def __init__(self, update: Update, state: Callable[[], Iterable[Tensor]], compiled: bool) -> None:
        self._update, self.step = update, Compiled("update", self._run, state, compiled)
        self._metrics: dict[Names, list[Tensor]] = defaultdict(list)

    @property
    def compiled(self) -> bool:
        return self.step.enabled

    def __call__(self, **tensors: Any) -> None:
        for names, values in self.step(**tensors).items():
            self._metrics[names].append(values)

    def _run(self, **tensors: Any) -> dict[Names, Tensor]:
        with torch.enable_grad():
            metrics = self._update(**tensors)
        return {tuple(metrics): torch.stack([value.detach().float() for value in metrics.values()])}

    def drain(self) -> tuple[dict[str, float], int]:
        """Return the mean metrics since the last call, and how many steps they cover."""
        meter, count = Meter(), 0
        for names, steps in self._metrics.items():
            meter.add(dict(zip(names, torch.stack(steps).mean(0).tolist(), strict=True)), len(steps))
            count += len(steps)
        self._metrics.clear()
        return meter.means(), count
