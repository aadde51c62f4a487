"""`examples/heater.py`, as it was released."""

from typing import Any

import gymnasium as gym
import numpy as np


class Heater(gym.Env[Any, Any]):
    """Hold a room at 20 degrees, while it loses heat to the outside."""

    def __init__(self, leak: float = 0.1) -> None:
        self.observation_space = gym.spaces.Box(-50, 100, (2,), np.float32)
        self.action_space = gym.spaces.Box(0, 4, (1,), np.float32)
        self.leak = leak

    def observe(self) -> Any:
        return np.array([self.inside, self.outside], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        # Drawing from np_random is what lets a resume be exact.
        self.inside, self.outside = self.np_random.uniform([15, -5], [25, 15])
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.inside += action[0] - self.leak * (self.inside - self.outside)
        error = float(abs(self.inside - 20))
        return self.observe(), -error, False, False, {"is_success": error < 0.5}


gym.register("ReleasedHeater-v0", "released_heater:Heater", max_episode_steps=30)
