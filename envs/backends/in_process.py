"""Any Gymnasium env, stepped in a plain loop."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rollforge.envs.backends.one_env import Env, RecordedEnv
from rollforge.envs.base import Array, Step, VectorEnv
from rollforge.envs.global_generators import NO_USE, GlobalUse
from rollforge.envs.info import outcome, stacked
from rollforge.envs.spaces import describe


def check_interface(env: Env) -> Mapping[str, Any]:
    """Try a step on a spare env, so that a broken one is named before a run. Return the reset's info."""
    recorded, spec = RecordedEnv(lambda: env), describe(env)
    recorded.reset(seed=0)
    info = recorded.info
    recorded.step(np.array(0) if spec.discrete else np.clip(0.0, spec.action_low, spec.action_high))
    recorded.state_dict()
    return info


class InProcessEnvs(VectorEnv):
    """Gymnasium envs in this process: the fastest choice when a step is cheap."""

    backend = "Gymnasium, in process"

    def __init__(self, make_env: Callable[[], Env], num_envs: int, use: GlobalUse = NO_USE) -> None:
        self._envs: list[RecordedEnv] = []
        try:
            self._envs.extend(RecordedEnv(make_env, use) for _ in range(num_envs))
        except BaseException:
            self.close()
            raise
        self.num_envs = num_envs
        self.spec = describe(self._envs[0].env)

    @property
    def are_distinct(self) -> bool:
        return len({id(env.env.unwrapped) for env in self._envs}) == self.num_envs

    def reset(self, seed: int) -> Array:
        for index, env in enumerate(self._envs, self.first_index):
            env.index = index
        return np.stack([env.reset(seed + i) for i, env in enumerate(self._envs)])

    def step(self, action: Array) -> Step:
        results = [env.step(row) for env, row in zip(self._envs, action, strict=True)]
        *columns, numbers = zip(*results, strict=True)
        next_observation, reward, terminated, truncated = map(np.array, columns)
        observation = next_observation.copy()
        info = {"success": np.full(self.num_envs, np.nan), "distance": np.full(self.num_envs, np.nan)}
        for i in np.flatnonzero(terminated | truncated):
            for name, value in outcome(numbers[i]).items():
                info[name][i] = value
            observation[i] = self._envs[i].reset()
        reported = stacked(numbers) if any(numbers) else {}
        return Step(next_observation, reward, terminated, truncated, observation, info, numbers=reported)

    def state_dict(self) -> list[dict[str, Any]]:
        return [env.state_dict() for env in self._envs]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if len(state) != self.num_envs or "actions" not in state[0]:
            return False
        return all(env.load_state_dict(part) for env, part in zip(self._envs, state, strict=True))

    def render(self) -> Array:
        return np.asarray(self._envs[0].env.render())

    def close(self) -> None:
        for env in self._envs:
            env.close()
