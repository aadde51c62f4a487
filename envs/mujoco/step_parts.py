"""A task's step on the CPU, cut into arithmetic that the tape can record and the Python between it."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from rollforge.common.errors import CompileError
from rollforge.envs.base import Array
from rollforge.envs.mujoco.physics import DIVERGED_SPEED, STATE_FIELDS
from rollforge.envs.mujoco.runner import TaskRunner
from rollforge.envs.mujoco.traced import Traced, Untraceable, refuse, tensor_of
from rollforge.envs.mujoco.worlds import Worlds, variables_of


class _TracedWorlds(Worlds):
    """All worlds, as tensors on the memory of their arrays. Variables are written back by `_commit`."""

    _tensors: dict[str, Tensor]

    def __init__(self, whole: Worlds, tensors: dict[str, Tensor]) -> None:
        vars(self).update({name: x for name, x in vars(whole).items() if not isinstance(x, np.ndarray)})
        vars(self).update(_tensors=tensors, _moving_dofs={})

    def __getattr__(self, name: str) -> Any:
        if name not in self._tensors:
            refuse(f"w.{name}, which it has not read before")
        tensor = self._tensors[name]
        return vars(self).setdefault(name, Traced(tensor.clone() if name in self._variables else tensor))

    def __setattr__(self, name: str, values: Any) -> None:
        old = getattr(self, name)
        if name in STATE_FIELDS:
            old[...] = values
        elif name not in self._variables:
            refuse(f"an assignment to w.{name}")
        elif not getattr(values, "ndim", 0):
            vars(self)[name] = Traced(tensor_of(values, old.dtype).expand(old.shape).clone())
        elif (values.shape, values.dtype) == (old.shape, old.dtype):
            vars(self)[name] = Traced(tensor_of(values).clone())
        else:
            refuse(f"w.{name} with more than one shape or dtype")

    def _commit(self) -> None:
        for name in self._variables.keys() & vars(self).keys():
            self._tensors[name].copy_(vars(self)[name].tensor)

    def zeros(self, *shape: int) -> Traced:
        return Traced(torch.zeros(self.count, *shape, dtype=torch.float64))

    def uniform(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("random numbers or rays in every step")

    normal = cast_rays = uniform


def _layout(variables: dict[str, Array]) -> dict[str, Any]:
    return {name: (values.shape, values.dtype) for name, values in variables.items()}


class TaskStepParts:
    """The `StepParts` of a runner on a `BatchPhysics`.

    Args:
        guard: The context in which the physics and the terms run.
    """

    def __init__(
        self, runner: TaskRunner, physics: Any, guard: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> None:
        self._runner, self._physics, self.guard = runner, physics, guard
        self.name = type(runner.task).__name__
        self._variables = {name: values.copy() for name, values in variables_of(runner.worlds).items()}
        self._restarted = np.zeros(physics.count, bool)
        self._noise = np.zeros((physics.count, runner.observer.noise_size))
        arrays = physics.fields | self._variables | {"run_progress": runner.worlds.run_progress}
        arrays |= {".restarted": self._restarted, ".noise": self._noise}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # MuJoCo's own results
            self.state = {name: torch.from_numpy(values) for name, values in arrays.items()}

    def begin(self) -> bool:
        w = self._runner.worlds
        if _layout(variables_of(w)) != _layout(self._variables):
            return False
        for name, values in self._variables.items():  # NumPy's steps give variables new arrays
            values[...] = vars(w)[name]
            vars(w)[name] = values
        return True

    @contextlib.contextmanager
    def _worlds(self) -> Iterator[_TracedWorlds]:
        w = _TracedWorlds(self._runner.worlds, self.state)
        try:
            yield w
        except Untraceable as error:
            raise CompileError(error) from None
        except CompileError:
            raise
        except Exception as error:  # if the fault is the term's own, NumPy will meet it too
            raise CompileError(f"a term does what only NumPy can ({type(error).__name__}: {error})") from None
        w._commit()

    def prepare(self) -> None:
        if self._runner.controls_by_derived:
            self._physics.forward(np.arange(self._physics.count))

    def take_action(self, action: Tensor) -> None:
        with self._worlds() as w:
            self._runner.take_action(w, Traced(action.float()))

    def simulate(self) -> None:
        self._physics.advance(self._runner.task.substeps)
        np.logical_or.reduce(self._physics.restarts, 1, out=self._restarted)

    def score(self) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        with self._worlds() as w:
            diverged = ~(abs(w.qvel).max(1) < DIVERGED_SPEED) | Traced(self.state[".restarted"])
            reward, terminated, truncated, numbers = self._runner.score(w, diverged)
            info = {name: tensor_of(values) for name, values in numbers.items()}
            return tensor_of(reward), tensor_of(terminated), tensor_of(truncated), info

    def interlude(self) -> bool:
        has_run_terms = self._runner.let_events_happen()
        if self._noise.size:
            self._noise[...] = self._runner.observer.draw_noise(self._runner.worlds)
        return has_run_terms

    def observe(self) -> Tensor:
        with self._worlds() as w:
            noise = self.state[".noise"]
            return tensor_of(self._runner.observer.observe(w, Traced(noise) if noise.numel() else None))

    def restart(self, ended: Array, next_observation: Array, reward: Array, info: dict[str, Array]) -> Array:
        return np.asarray(self._runner.restart_ended(ended, next_observation, reward, info))
