"""Functions of tensors and gradient steps that run eagerly, or as one compiled call."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from rollforge.common.devices import CPU, upload
from rollforge.common.errors import log
from rollforge.common.meter import Meter
from rollforge.envs.base import Array
from rollforge.modules.compile.constants import Constants
from rollforge.modules.compile.cpu import compile_graph
from rollforge.modules.compile.cuda import capture_graph
from rollforge.modules.compile.dry_runs import CompileError, Graph, trial

Key = TypeVar("Key")

_MAX_SIGNATURES = 32
_MAX_VERSIONS = 3  # enough for a run's phases. A schedule would compile for ever.


class _Version(NamedTuple):
    """A step as it was compiled, and the Python values for which it is right."""

    graph: Graph
    keys: list[Any]
    constants: Constants


class Compiled(Generic[Key]):
    """Calls `function(**tensors)`, which returns a dict of tensors.

    To be compiled, it must depend on nothing but its arguments and `state`, change `state` only in
    place, draw no random numbers and never branch on a tensor's value. It is compiled once for each
    combination of argument shapes and dtypes, and of the Python values that it is given or reads.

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
        self.graphs: dict[Any, list[_Version]] = {}

    def __call__(self, **arguments: Any) -> dict[Key, Tensor]:
        if not self.enabled:
            return self._function(**arguments)
        tensors = [value.contiguous() for value in arguments.values() if isinstance(value, Tensor)]
        kinds = [(x.shape, x.dtype) if isinstance(x, Tensor) else repr(x) for x in arguments.values()]
        versions = self.graphs.setdefault((*arguments, *kinds), [])
        for version in versions:
            if version.constants.hold():
                break
        else:
            try:
                version = self._compile(arguments, versions)
            except CompileError as error:
                log.info(f"The {self._name} runs eagerly, since it could not be compiled: {error}")
                self.enabled = False
                self.graphs.clear()
                return self._function(**arguments)
            versions.append(version)
        return dict(zip(version.keys, version.graph(tensors), strict=True))

    def on_host(self, device: torch.device, **tensors: Tensor) -> dict[Key, Array]:
        """Run on `device`, from CPU tensors to arrays. Acting is so short that even an idle move shows."""
        if device.type == "cpu" and self.enabled:
            return {key: values.numpy() for key, values in self(**tensors).items()}
        results = self(**{name: upload(tensor, device) for name, tensor in tensors.items()})
        return {key: values.numpy(force=True) for key, values in results.items()}

    def _compile(self, given: dict[str, Any], outdated: list[_Version]) -> _Version:
        for name, value in given.items():
            if not isinstance(value, Tensor | bool | int | float | str | None):
                raise CompileError(f"its argument {name} is neither a tensor nor a plain value")
        if len(self.graphs) > _MAX_SIGNATURES:
            raise CompileError(
                f"it was given {_MAX_SIGNATURES} different shapes or values. Pass numbers as tensors"
            )
        if len(outdated) >= _MAX_VERSIONS:
            raise CompileError(f"{outdated[-1].constants.changed()} keeps changing. Pass numbers as tensors")
        has_gradients = torch.is_grad_enabled()  # leaving inference mode would turn them on
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            return self._build(given)

    def _build(self, given: dict[str, Any]) -> _Version:
        keys: list[Key] = []
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}

        def positional(arguments: list[Tensor]) -> list[Tensor]:
            results = self._function(**given | dict(zip(tensors, arguments, strict=True)))
            keys[:] = results
            return [value.detach() if value.requires_grad else value for value in results.values()]

        arguments = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors.values()]
        state = list(dict.fromkeys(self._state()))
        device = next((tensor.device for tensor in state + arguments if not tensor.is_cpu), CPU)
        with trial(state + arguments, device):
            constants = Constants(self._function, lambda: positional(arguments))
        if changed := constants.changed():
            constants.restore()
            raise CompileError(f"it changes {changed}, and a compiled step runs no Python")
        if device.type == "cpu":
            return _Version(compile_graph(self._name, positional, state, arguments), keys, constants)
        return _Version(capture_graph(positional, state, arguments, device), keys, constants)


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
        name = f"update of {type(update.__self__).__name__}" if isinstance(update, MethodType) else "update"
        self._update = update
        self.step = Compiled(name, self._run, state, compiled)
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
