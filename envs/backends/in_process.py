"""Any Gymnasium env, stepped in a plain loop."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array, EnvError, Step, VectorEnv, pack, unpack
from rollforge.envs.info import numbers_in, outcome, stacked
from rollforge.envs.spaces import describe, flatten_observation, shape_action

MAX_RECORDED_STEPS = 100_000
_OLD_INTERFACE = "uses the old Gym interface: {}. Port it to Gymnasium, or wrap it with shimmy"


class RecordedEnv:
    """One env that records its current episode, so that it can be restored by playing it again.

    This needs no help from the env and no pickle. It is exact if the env draws its randomness
    from `self.np_random` and carries nothing else from one episode to the next.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.env = env
        self._observation_space, self._action_space = env.observation_space, env.action_space
        self._name = env.spec.id if env.spec else type(env).__name__
        self._seed = 0
        self._generator: dict[str, Any] | None = None  # its state before this episode; None in the first
        self._actions: list[Array] = []
        self._return = 0.0

    def reset(self, seed: int | None = None) -> Array:
        self._actions, self._return = [], 0.0
        if seed is None:
            self._generator = dict(self.env.np_random.bit_generator.state)
        else:
            self._seed, self._generator = seed, None
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "'seed'" not in str(error) and "'options'" not in str(error):
                raise
            raise EnvError(f"{self._name} {_OLD_INTERFACE.format('reset() takes no seed')}") from error
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise EnvError(f"{self._name} {_OLD_INTERFACE.format('reset() returns no info')}")
        self.observation = flatten_observation(self._observation_space, result[0])
        return self.observation

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if len(self._actions) < MAX_RECORDED_STEPS:
            self._actions.append(action.copy())
        observation, reward, terminated, truncated, info = self.env.step(
            shape_action(self._action_space, action)
        )
        self.observation = flatten_observation(self._observation_space, observation)
        reward = float(np.asarray(reward).item())
        self._return += reward
        return self.observation, reward, bool(terminated), bool(truncated), info

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "generator": self._generator,
            "actions": pack(np.array(self._actions)),
            "outcome": pack(np.append(self.observation, self._return)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        actions = unpack(state["actions"])
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        self.reset(state["seed"])
        if state["generator"] is not None:
            self.env.np_random.bit_generator.state = state["generator"]
            self.reset()
        for action in actions:
            _, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return False
        reached = np.append(self.observation, self._return)
        return np.array_equal(reached, unpack(state["outcome"]), equal_nan=True)


def check_interface(env: gym.Env[Any, Any]) -> None:
    """Try one step on a spare env, so that a broken one is named before a run starts."""
    recorded = RecordedEnv(env)
    observation, spec = recorded.reset(seed=0), describe(env)
    name = env.spec.id if env.spec else type(env).__name__
    if len(observation) != spec.observation_size:
        raise EnvError(
            f"{name} returns observations of size {len(observation)}, but its observation_space "
            f"has size {spec.observation_size}"
        )
    action = np.array(0) if spec.discrete else np.clip(0.0, spec.action_low, spec.action_high)
    try:
        recorded.step(action)
    except ValueError as error:
        if "expected 5, got 4" not in str(error):
            raise
        raise EnvError(f"{name} {_OLD_INTERFACE.format('step() returns four values')}") from error


class InProcessEnvs(VectorEnv):
    """Gymnasium envs in this process: the fastest choice when a step is cheap."""

    backend = "Gymnasium, in process"

    def __init__(self, make_env: Callable[[], gym.Env[Any, Any]], num_envs: int) -> None:
        self._envs = [RecordedEnv(make_env()) for _ in range(num_envs)]
        self.num_envs = num_envs
        self.spec = describe(self._envs[0].env)

    def reset(self, seed: int) -> Array:
        return np.stack([env.reset(seed + i) for i, env in enumerate(self._envs)])

    def step(self, action: Array) -> Step:
        results = [env.step(row) for env, row in zip(self._envs, action, strict=True)]
        *columns, infos = zip(*results, strict=True)
        next_observation, reward, terminated, truncated = map(np.array, columns)
        observation = next_observation.copy()
        info = {"success": np.full(self.num_envs, np.nan), "distance": np.full(self.num_envs, np.nan)}
        rows = [numbers_in(each) for each in infos] if any(infos) else []
        for i in np.flatnonzero(terminated | truncated):
            for name, value in outcome(rows[i] if rows else {}).items():
                info[name][i] = value
            observation[i] = self._envs[i].reset()
        return Step(next_observation, reward, terminated, truncated, observation, info, numbers=stacked(rows))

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
            env.env.close()
