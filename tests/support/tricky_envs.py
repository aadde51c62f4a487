"""Envs whose masks, simulators or statistics are not what their spaces suggest."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Doors(gym.Env):
    """Two of four doors are open from its step `since` on, and it fails if another is taken."""

    action_space = spaces.Discrete(4)

    def __init__(self, place="info", since=0, allowed=1, forbidden=0, size=4):
        self.place, self.since, self.values, self.size = place, since, (allowed, forbidden), size
        self.observation_space = spaces.Box(0, 1, (1,))
        if place == "observation":
            mask = spaces.Box(min(self.values), max(self.values), (4,))
            self.observation_space = spaces.Dict(a=self.observation_space, action_mask=mask)

    def observe(self):
        self.open = self.np_random.permutation(4) < (2 if self.t >= self.since else 4)
        mask = np.where(self.open, *self.values).astype("f")[: self.size]
        if self.place == "observation":
            return {"a": np.zeros(1, "f"), "action_mask": mask}, {}
        return np.zeros(1, "f"), {"action_mask": mask} if self.t >= self.since else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert self.open[action]
        self.t += 1
        observation, info = self.observe()
        return observation, 0.0, False, False, info


class Slider(gym.Env):
    """With `shared`, the process keeps its place. With `days`, its episodes start from these in turn."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))
    process: ClassVar = {"x": 0.0}
    calls: ClassVar = []

    def __init__(self, shared=False, noise=0.0, days=1):
        self.world, self.noise, self.days = Slider.process if shared else {}, noise, days
        self.unseeded = np.random.default_rng(len(Slider.calls))
        Slider.calls.append("make")

    def observe(self):
        return np.float32([self.world["x"] + self.noise * self.unseeded.normal()])

    def reset(self, *, seed=None, options=None):
        Slider.calls.append("reset")
        self.world["x"] = float(Slider.calls.count("reset") % self.days)
        return self.observe(), {}

    def step(self, action):
        Slider.calls.append("step")
        self.world["x"] += 0.1 * float(action[0])
        return self.observe(), 0.0, False, False, {}


def frozen_statistics(fitted):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env.reset(seed=None if fitted else 0)
    env.update_running_mean = False
    return env


def observation_norm(fitted):
    from torchrl.envs import GymEnv, ObservationNorm, TransformedEnv

    given = {} if fitted else {"loc": [0.0] * 4, "scale": [2.0] * 4}
    env = TransformedEnv(GymEnv("CartPole-v1"), ObservationNorm(in_keys=["observation"], **given))
    if fitted:
        env.transform.init_stats(5)
    return env


gym.register("Doors-v0", Doors, max_episode_steps=6)
gym.register("Slider-v0", lambda **options: Slider(**options), max_episode_steps=8)
gym.register("Frozen-v0", frozen_statistics)
gym.register("Fitted-v0", observation_norm)
