"""Envs whose scores are known, and that are easy to score wrongly."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Days(gym.Env):
    """Each episode is the next of 100 days, and pays the day's number. Nothing observed says which it is."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def __init__(self, moves_on="reset", noise=0.0, rewinds=False):
        self.moves_on, self.noise, self.rewinds = moves_on, noise, rewinds
        self.day = -1 if moves_on == "reset" else 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.rewinds and seed is not None:
            self.day = -1
        self.day += self.moves_on == "reset"
        return np.float32([self.noise * self.np_random.random()]), {}

    def step(self, action):
        reward = self.day % 100
        self.day += self.moves_on == "step"
        return np.zeros(1, np.float32), reward, True, False, {}


class Draw(gym.Env):
    """An episode is one step, which pays a random number plus `pay`, and `per_action` times the action."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, pay=None, spread=1.0, per_action=0.0, success_rate=0.0, size=1):
        self.pay = sum((pay or {}).values())
        self.spread, self.per_action, self.success_rate = spread, per_action, success_rate
        self.observation_space = spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        seen = np.zeros(self.observation_space.shape, np.float32)
        if self.np_random.random() < self.success_rate:
            return seen, 1.0, True, False, {"is_success": True}
        reward = self.pay + self.spread * self.np_random.normal() + self.per_action * action[0]
        return seen, reward, True, False, {}


gym.register("Days-v0", Days)
gym.register("Draw-v0", Draw)
