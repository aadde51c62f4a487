"""Functions of tensors and gradient steps that run eagerly, or as the replay of a recording."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from types import MethodType
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from rollforge.common.devices import CPU
from rollforge.common.errors import CompileError, log, require
from rollforge.common.meter import Meter
from rollforge.envs.base import Array
from rollforge.modules.compile.constants import Constants
from rollforge.modules.compile.cuda import capture_graph
from rollforge.modules.compile.dry_runs import Graph, trial
from rollforge.modules.compile.tape.library import load_library
from rollforge.modules.compile.tape.recorder import Recorder
from rollforge.modules.compile.tape.replay import Tape

Key = TypeVar("Key")

_UPDATES_WORTH_CAPTURING = 20_000
_KIND = operator.attrgetter("shape", "dtype")
_MAX_SIGNATURES = 32
_MAX_VERSIONS = 3  # enough for a run's phases. A schedule would compile for ever.


def should_compile(setting: bool | Literal["auto"], device: torch.device, updates: float) -> bool:
    """Return what `model.compile` means for this many updates. If a CPU cannot compile, a notice says why."""
    if device.type != "cpu":
        return updates >= _UPDATES_WORTH_CAPTURING if setting == "auto" else setting
    if not setting:
        return False
    try:
        load_library()
    except CompileError as error:
        log.info(f"The update runs eagerly, which is slower, since {error}")
        return False
    return True


class _Version(NamedTuple):
    """A step as it was compiled, and the Python values for which it is right."""

    graph: Graph
    keys: list[Any]
    written: list[int]
    """The places of the tensor arguments that it changes."""
    constants: Constants
    is_current: Callable[[], bool] = lambda: True

    def holds(self) -> bool:
        return self.constants.hold() and self.is_current()


class Bound(NamedTuple):
    """A taped step whose arguments and results stay in the same memory."""

    replay: Callable[[], None]
    results: dict[Any, Tensor]
    holds: Callable[[], bool]
    """Whether the Python values that the step has read are as they were. `replay` does not ask."""


class Compiled(Generic[Key]):
    """Calls `function(**tensors)`, which returns a dict of tensors.

    To be compiled, it must depend on nothing but its arguments and `state`, change `state` only in
    place, and never branch on a tensor's value. It is recorded once for each combination of argument
    shapes and dtypes, and of the Python values that it is given or reads: on a tape on a CPU, and in a
    CUDA graph on a GPU.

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
        self._for_arrays: tuple[Any, Bound, list[Array], dict[Key, Array]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy records its own steps, since a recording holds the addresses of the original's state."""
        return vars(self) | {"graphs": {}, "_for_arrays": None}

    def __call__(self, **arguments: Any) -> dict[Key, Tensor]:
        if not (version := self._version_for(arguments)):
            return self._function(**arguments)
        given = [value for value in arguments.values() if isinstance(value, Tensor)]
        tensors = list(map(Tensor.contiguous, given))
        results = version.graph(tensors)
        for place in version.written:
            if tensors[place] is not given[place]:
                given[place].copy_(tensors[place])
        return dict(zip(version.keys, results, strict=True))

    def bind(self, **tensors: Tensor) -> Bound | None:
        """Return the step on these very tensors, which are contiguous and on the CPU. None means eager."""
        if not (version := self._version_for(tensors)):
            return None
        assert isinstance(version.graph, Tape)
        replay, results = version.graph.bind(list(tensors.values()))
        return Bound(replay, dict(zip(version.keys, results, strict=True)), version.holds)

    def on_arrays(self, arrays: dict[str, Array]) -> dict[Key, Array] | None:
        """Replay the step on copies of some arrays, without making tensors. None means that it is eager."""
        kinds = (*arrays, *map(_KIND, arrays.values()), torch.is_autocast_enabled("cpu"))
        if not (self._for_arrays and self._for_arrays[0] == kinds and self._for_arrays[1].holds()):
            own = {name: np.array(values, order="C") for name, values in arrays.items()}
            if not (bound := self.bind(**{name: torch.from_numpy(values) for name, values in own.items()})):
                return None
            results = {key: values.numpy() for key, values in bound.results.items()}
            self._for_arrays = (kinds, bound, list(own.values()), results)
        _, bound, inputs, results = self._for_arrays
        for place, values in zip(inputs, arrays.values(), strict=True):
            place[...] = values
        bound.replay()
        return {key: values.copy() for key, values in results.items()}

    def _version_for(self, arguments: dict[str, Any]) -> _Version | None:
        if not self.enabled:
            return None
        kinds = [_KIND(x) if isinstance(x, Tensor) else repr(x) for x in arguments.values()]
        versions = self.graphs.setdefault((*arguments, *kinds, torch.is_autocast_enabled("cpu")), [])
        for version in versions:
            if version.holds():
                return version
        try:
            versions.append(self._compile(arguments, versions))
        except CompileError as error:
            log.info(f"The {self._name} runs eagerly, since it could not be compiled: {error}")
            self.enabled = False
            self.graphs.clear()
            return None
        return versions[-1]

    def _compile(self, given: dict[str, Any], outdated: list[_Version]) -> _Version:
        for name, value in given.items():
            if not isinstance(value, Tensor | bool | int | float | str | None):
                raise CompileError(f"its argument {name} is neither a tensor nor a plain value")
        if len(self.graphs) > _MAX_SIGNATURES:
            raise CompileError(
                f"it was given {_MAX_SIGNATURES} different shapes or values. Pass numbers as tensors"
            )
        if len(outdated) >= _MAX_VERSIONS:
            if changed := outdated[-1].constants.changed():
                raise CompileError(f"{changed} keeps changing. Pass numbers as tensors")
            raise CompileError("the data of one of its tensors keeps being replaced. Change it in place")
        has_gradients = torch.is_grad_enabled()  # leaving inference mode would turn them on
        with torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
            return self._build(given)

    def _build(self, given: dict[str, Any]) -> _Version:
        keys: list[Key] = []
        written: list[int] = []
        tensors = {name: value for name, value in given.items() if isinstance(value, Tensor)}

        def positional(arguments: list[Tensor]) -> list[Tensor]:
            versions = [tensor._version for tensor in arguments]
            results = self._function(**given | dict(zip(tensors, arguments, strict=True)))
            written[:] = [
                place for place, tensor in enumerate(arguments) if tensor._version != versions[place]
            ]
            keys[:] = results
            return [value.detach() if value.requires_grad else value for value in results.values()]

        arguments = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors.values()]
        state = list(dict.fromkeys(self._state()))
        device = next((tensor.device for tensor in state + arguments if not tensor.is_cpu), CPU)
        if device.type != "cpu":
            constants = self._try(lambda: positional(arguments), state + arguments, device)
            return _Version(capture_graph(positional, state, arguments, device), keys, written, constants)
        recorder = Recorder(state, arguments)
        constants = self._try(lambda: recorder.record(positional), state, device)
        tape = recorder.finish()
        return _Version(tape, keys, written, constants, tape.is_current)

    def _try(self, step: Callable[[], object], state: list[Tensor], device: torch.device) -> Constants:
        """Take a step that leaves no trace, and return the Python values that it has read."""
        with trial(state, device):
            constants = Constants(self._function, step)
        if changed := constants.changed():
            constants.restore()
            raise CompileError(f"it changes {changed}, and a compiled step runs no Python")
        return constants


Update = Callable[..., dict[str, Tensor]]
Names = tuple[str, ...]


def _metric(name: str, value: Tensor | float, device: torch.device) -> Tensor:
    if not isinstance(value, Tensor):
        return torch.full((), float(value), device=device)
    require(not value.ndim, f"the metric {name} must be one number, but has shape {list(value.shape)}")
    return value.detach().float()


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
        device = next((each.device for each in metrics.values() if isinstance(each, Tensor)), CPU)
        return {tuple(metrics): torch.stack([_metric(*each, device) for each in metrics.items()])}

    def drain(self) -> tuple[dict[str, float], int]:
        """Return the mean metrics since the last call, and how many steps they cover."""
        meter, count = Meter(), 0
        for names, steps in self._metrics.items():
            meter.add(dict(zip(names, torch.stack(steps).mean(0).tolist(), strict=True)), len(steps))
            count += len(steps)
        self._metrics.clear()
        return meter.means(), count
