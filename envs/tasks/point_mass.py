"""The smallest task on which a learned reward can be checked."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array


class PointMass(gym.Env[Array, Array]):
    """Steer a point to the origin. Episodes never end early, so a reward's offset cannot help."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-1, 1, 2)
        return self._position, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._position = self._position + 0.05 * np.clip(action, -1, 1)
        return self._position, -float(np.linalg.norm(self._position)), False, False, {}
