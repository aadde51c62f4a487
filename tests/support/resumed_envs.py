"""Envs that fail, that cannot be played again, or that carry something from one episode to the next."""

import os

import gymnasium as gym
import numpy as np
from toy_envs import Counter

from rollforge.common import ranks


def second_rank_fails():
    return Counter(fault="raise" if ranks.rank() else None, fault_at=40)


class Arm(Counter):
    """Its sensor has real noise from a given step on. The class lists every command that any arm was sent."""

    sent = []  # noqa: RUF012

    def __init__(self, noisy_from=0):
        super().__init__()
        self.noisy_from = noisy_from

    def observe(self):
        return super().observe() + (self.t >= self.noisy_from) * int.from_bytes(os.urandom(3))

    def step(self, action):
        self.sent.append(action)
        return super().step(action)


class Syllabus:
    def __init__(self):
        self.level = 0
        self.rng = np.random.default_rng(0)


class Curriculum(Counter):
    """Each episode raises the level in a helper. Visits are counted in a large table, through an alias."""

    def __init__(self, noisy=False):
        super().__init__(terminate_at=3)
        self.syllabus, self.noisy = Syllabus(), noisy
        self.visits = np.zeros((2, 1000))
        self.first_row = self.visits[0]

    def reset(self, *, seed=None, options=None):
        self.syllabus.level += 1
        self.offset = self.syllabus.rng.random() + self.noisy * int.from_bytes(os.urandom(3))
        return super().reset(seed=seed)

    def observe(self):
        return super().observe() + self.offset

    def step(self, action):
        observation, _, *rest = super().step(action)
        self.first_row[self.t] += 1
        return observation, self.syllabus.level, *rest


class Handles(Counter):
    """It opens a simulator at its first reset, and keeps the number of a body that only that one knows."""

    def __init__(self):
        super().__init__()
        self.bodies, self.body = None, 0

    def reset(self, *, seed=None, options=None):
        self.bodies = self.bodies or {0: object()}
        self.bodies[self.body + 1] = self.bodies.pop(self.body)
        self.body += 1
        return super().reset(seed=seed)


gym.register("SecondRankFails-v0", second_rank_fails, max_episode_steps=5)
gym.register("Arm-v0", Arm, max_episode_steps=1000)
gym.register("Curriculum-v0", Curriculum)
gym.register("Handles-v0", Handles, max_episode_steps=4)
