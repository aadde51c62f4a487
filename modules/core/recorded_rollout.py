"""A rollout in which the env's terms, the chunk's stores and the next action are replayed from the tape.

Python runs several times slower between steps of the physics than alone, since those empty the caches. So
here it only calls the physics, and whatever applies to some envs alone. `B` envs and `T` steps.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rollforge.datamodules.protocols import Arrays, Tensors
from rollforge.envs.base import Array, VectorEnv
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.policy import Acting


class StepParts(Protocol):
    """An env's step, in its order. The parts that take or return tensors are recorded, on `state`."""

    name: str
    state: Tensors
    guard: Callable[[], contextlib.AbstractContextManager[None]]

    def begin(self) -> bool:
        """Bring `state` up to date with steps that were taken otherwise, or say that it cannot."""

    def prepare(self) -> None: ...

    def take_action(self, action: Tensor) -> None: ...

    def simulate(self) -> None: ...

    def score(self) -> tuple[Tensor, Tensor, Tensor, Tensors]:
        """Return the reward, `terminated`, `truncated` and the numbers of the info."""

    def interlude(self) -> bool:
        """Do what needs Python before an observation. Return whether any of the user's code has run."""

    def observe(self) -> Tensor: ...

    def restart(self, ended: Array, next_observation: Array, reward: Array, info: Arrays) -> Array:
        """Return the observations to act on next. It may change its arguments in place."""


def _columns(steps: int, like: Arrays) -> Tensors:
    return {name: torch.from_numpy(np.zeros((steps, *x.shape), x.dtype)) for name, x in like.items()}


def _arrays(tensors: Tensors) -> Arrays:
    return {name: values.numpy() for name, values in tensors.items()}


class _Steps:
    """The three recorded parts of a step, and the tensors on which they work."""

    def __init__(
        self, policy: Acting, env: StepParts, given: Arrays, noise: Tensors, rows: Tensors, info: Tensors
    ) -> None:
        self.policy, self.env, self.rows, self.info = policy, env, rows, info
        self.given = {name: torch.tensor(values) for name, values in given.items()}
        """The policy's inputs and state, [B, ...], by their names in `flat_step`."""
        self.noise = {name: values.clone() for name, values in noise.items()}
        self.step = torch.zeros(1, dtype=torch.int64)
        parts = (self._act, self._score, self._observe)
        self._parts = [Compiled(f"rollout of {env.name}", part, self._state, True) for part in parts]
        self._bound: list[Any] = []

    def _state(self) -> list[Tensor]:
        groups = (self.given, self.noise, self.rows, self.info, self.env.state)
        return [self.step, *self.policy.acting_state(), *(x for group in groups for x in group.values())]

    def _store(self, columns: Tensors, **row: Tensor) -> None:
        for name, values in row.items():
            columns[name][self.step] = values[None].to(columns[name].dtype)

    def _act(self) -> Tensors:
        noise = {f"noise.{name}": values[self.step][0] for name, values in self.noise.items()}
        row = self.policy.flat_step(**self.given, **noise)
        state = {name: row.pop(name).clone() for name in self.given if name.startswith("state.")}
        self._store(self.rows, observation=self.given["observation"], is_first=self.given["is_first"])
        self._store(self.rows, **row)
        self.env.take_action(self.policy.to_env(row["action"]))
        for name, values in state.items():
            self.given[name].copy_(values)
        return {}

    def _score(self) -> Tensors:
        reward, terminated, truncated, info = self.env.score()
        self._store(self.rows, reward=reward, terminated=terminated, truncated=truncated)
        self._store(self.info, **info)
        self.given["is_first"].copy_(terminated | truncated)
        return {}

    def _observe(self) -> Tensors:
        self.given["observation"].copy_(self.env.observe())
        self._store(self.rows, next_observation=self.given["observation"])
        self.step += 1
        return {}

    def record(self) -> bool:
        """Have every part recorded for the Python values of this moment, or return False."""
        if self._bound and all(bound.holds() for bound in self._bound):
            return True
        self._bound = list(itertools.takewhile(bool, (part.bind() for part in self._parts)))
        if len(self._bound) < len(self._parts):
            self._bound = []
        return bool(self._bound)

    def _calls(self) -> list[Callable[[], object]]:
        """If a term keeps changing a value that another reads, the rest of this chunk is eager."""
        return [bound.replay for bound in self._bound] if self.record() else [*self._parts]

    def play(self, steps: int) -> None:
        env, rows, info = self.env, _arrays(self.rows), _arrays(self.info)
        observation, ended = self.given["observation"].numpy(), self.given["is_first"].numpy()
        self.step.zero_()
        act, score, observe = self._calls()
        for t in range(steps):
            env.prepare()
            act()
            env.simulate()
            score()
            if env.interlude():
                act, score, observe = self._calls()
            observe()
            if np.count_nonzero(ended):
                numbers = {name: values[t] for name, values in info.items()}
                observation[...] = env.restart(ended, rows["next_observation"][t], rows["reward"][t], numbers)
                act, score, observe = self._calls()


class RecordedRollout:
    """See `FastSteps`. Once a part cannot be recorded, it leaves all steps to the collector."""

    def __init__(self, policy: Acting, envs: VectorEnv) -> None:
        self._policy, self._envs = policy, envs
        self._steps: _Steps | None = None

    @functools.cached_property
    def _env(self) -> StepParts | None:
        env: StepParts | None = self._envs.in_parts()
        return env

    @torch.no_grad()
    def __call__(
        self, steps: int, like: Arrays, info: Arrays, inputs: Arrays, memory: Arrays
    ) -> tuple[Arrays, Arrays] | None:
        policy, env = self._policy, self._env
        if not (env and policy.records_rollouts and env.begin()):
            return None
        given = inputs | {f"state.{name}": memory[name] for name in policy.state_shapes(explore=True)}
        generator = policy.generator.get_state()
        draws = [policy.step_noise(self._envs.num_envs, memory, True) for _ in range(steps)]
        noise = {name: torch.stack([each[name] for each in draws]) for name in draws[0]}
        if not self._steps or self._steps.noise.keys() != noise.keys():  # as after a warm-up
            rows = _columns(steps, like | {"reward": like["reward"].astype(float)})
            numbers = _columns(steps, {name: values.astype(float) for name, values in info.items()})
            self._steps = _Steps(policy, env, given, noise, rows, numbers)
        own = self._steps
        for name, values in given.items():
            own.given[name].numpy()[...] = values
        for name, drawn in noise.items():
            own.noise[name].copy_(drawn)
        if not own.record():
            self._env = None
            policy.generator.set_state(generator)
            return None
        with env.guard():
            own.play(steps)
        for name, values in _arrays(own.given).items():
            (inputs if name in inputs else memory)[name.removeprefix("state.")] = values.copy()
        return _arrays(own.rows), _arrays(own.info)
