"""Envs with habits that users' envs have."""

import ctypes
import random
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from toy_envs import Counter


class Walk(gym.Env):
    """A random walk, whose noise is from one of several generators."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, source="np_random"):
        self.source = source
        self.gusts = spaces.Dict(gust=spaces.Tuple([spaces.Box(-1, 1, ())]))
        self.gusts.sample()
        self.wind = np.random.normal() if source == "global when made" else 0.0

    def noise(self):
        if self.source == "torch":
            import torch

            return torch.randn(()).item()
        return {
            "global": lambda: np.random.normal() + random.random(),
            "python": lambda: self.np_random.random(),
            "its class's space": lambda: self.action_space.sample()[0],
            "a nested space": lambda: float(self.gusts.sample()["gust"][0]),
        }.get(self.source, lambda: self.np_random.normal())()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.np_random = {
                "RandomState": np.random.RandomState(seed),
                "MT19937": np.random.Generator(np.random.MT19937(seed)),
                "python": random.Random(seed),
            }.get(self.source, self.np_random)
        self.x = self.noise()
        return np.array([self.x, self.wind], np.float32), {}

    def step(self, action):
        self.x += action[0] + self.noise() + self.wind
        return np.array([self.x, self.wind], np.float32), -abs(self.x), abs(self.x) > 3, False, {}


class NoGenerator(Counter):
    @property
    def np_random(self):
        raise RuntimeError("there is none")


class Wearing(Walk):
    """It wears with every step of its life, which playing one episode again cannot restore."""

    steps_taken = 0

    def __init__(self, extra=None):
        super().__init__()
        self.wear, self.extra = np.zeros(1), extra

    def step(self, action):
        Wearing.steps_taken += 1
        self.wear += 0.01
        self.wind = self.wear[0]
        return super().step(action)


class Saved(Wearing):
    def state_dict(self):
        return {"wear": self.wear, "x": self.x, **({"socket": object()} if self.extra else {})}

    def load_state_dict(self, state):
        self.wear, self.x = state["wear"], state["x"]
        self.wind = self.wear[0]


class Saver(gym.Wrapper):
    """Saves an env that does not save itself."""

    def state_dict(self):
        return Saved.state_dict(self.unwrapped)

    def load_state_dict(self, state):
        Saved.load_state_dict(self.unwrapped, state)


class Faulty(Counter):
    """From its step `at` on, it has a fault."""

    def __init__(self, kind, at=1):
        super().__init__()
        self.kind, self.at = kind, at
        if kind == "exit when made":
            sys.exit(0)

    def read_sensor(self):
        raise KeyError("the robot caught fire")

    def reset(self, *, seed=None, options=None):
        if self.kind == "reset" and self.lifetime:
            self.read_sensor()
        return super().reset(seed=seed)

    def step(self, action):
        step = dict(zip("ORTCI", super().step(action), strict=True))
        kind = self.kind if self.lifetime >= self.at else ""
        if kind == "raise":
            self.read_sensor()
        if kind == "exit":
            sys.exit(0)
        if kind.startswith("hang"):
            Path("hanging").touch()
            while kind == "hang in C":
                ctypes.CDLL(None).system(b"exec sleep 15 >/dev/null 2>&1")
            time.sleep(600)
        faults = {
            "vector": {"R": np.ones(2)},
            "none": {"R": None},
            "yes": {"I": {"success": "yes"}},
            "flags": {"T": np.zeros(2, bool)},
            "size": {"O": np.zeros(3)},
            "info": {"I": [1]},
        }
        return tuple((step | faults.get(kind, {})).values())


class Quitter(Counter):
    """It exits in the methods that are neither `step` nor `reset`."""

    def action_masks(self):
        return [True] if self.t < 2 else sys.exit(0)

    def render(self):
        sys.exit(0)


class OpenOnce(Counter):
    is_open = False

    def __init__(self):
        if OpenOnce.is_open:
            raise OSError("the port is busy")
        OpenOnce.is_open = True
        super().__init__()

    def close(self):
        OpenOnce.is_open = False


class Typed(Counter):
    def __init__(self, size=None, goal=None, corner: tuple[int, int] | None = None, names=None):
        super().__init__()
        Typed.given = {"size": size, "goal": goal, "corner": corner, "names": names}


gym.register("Walk-v0", Walk, max_episode_steps=6)
gym.register("NoGenerator-v0", NoGenerator, max_episode_steps=3)
gym.register("Wearing-v0", Wearing, max_episode_steps=6)
gym.register("Saved-v0", Saved, max_episode_steps=6)
gym.register("Faulty-v0", Faulty, max_episode_steps=5)
gym.register("Quitter-v0", Quitter, kwargs={"discrete": True})
gym.register("OpenOnce-v0", OpenOnce, max_episode_steps=5)
gym.register("Typed-v0", Typed, max_episode_steps=5)
gym.register("Normalized-v0", lambda: gym.wrappers.NormalizeObservation(Walk()), max_episode_steps=5)
gym.register("Scaled-v0", lambda: gym.wrappers.NormalizeReward(Walk()), max_episode_steps=5)
gym.register(
    "Doubled-v0", lambda: gym.wrappers.TransformReward(Counter(), lambda r: 2 * r), max_episode_steps=5
)
