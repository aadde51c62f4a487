"""A Gymnasium goal env's reward, for any achieved and desired goals. `N` rows of `G` numbers."""

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array, EnvError


class GoalReward:
    """Calls `compute_reward` on whole batches if the env can take them, and else row by row."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if not env.has_wrapper_attr("compute_reward"):
            raise EnvError("hindsight needs the env's compute_reward(achieved_goal, desired_goal, info)")
        self._compute, self._batched = env.get_wrapper_attr("compute_reward"), False
        start, _ = env.reset(seed=0)
        reached, reward, *_ = env.step(env.action_space.sample())
        self._shape = np.shape(start["desired_goal"])
        goals = np.stack([reached["achieved_goal"], start["desired_goal"]]).reshape(2, -1)
        achieved, desired = goals[[0, 0, 1]], goals[[1, 0, 1]]
        try:
            by_row = self(achieved, desired)
        except (KeyError, TypeError) as error:
            raise EnvError(f"compute_reward must work from the goals, with no info ({error!r})") from error
        if not np.allclose(by_row[0], np.asarray(reward, float), atol=1e-5):
            raise EnvError(f"the env's step paid {reward}, where its compute_reward gives {by_row[0]}")
        with contextlib.suppress(Exception):  # any failure means that it takes no batch
            self._batched = np.array_equal(self._of_batch(achieved, desired), by_row)

    def _of_batch(self, achieved: Array, desired: Array) -> Array:
        goals = (each.reshape(-1, *self._shape) for each in (achieved, desired))
        return np.asarray(self._compute(*goals, np.full(len(achieved), {})), dtype=float)

    def __call__(self, achieved: Array, desired: Array) -> Array:
        if self._batched:
            return self._of_batch(achieved, desired)
        pairs = zip(achieved.reshape(-1, *self._shape), desired.reshape(-1, *self._shape), strict=True)
        return np.array([np.asarray(self._compute(*pair, {}), dtype=float).item() for pair in pairs])
