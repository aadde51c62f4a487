"""Envs that fail, that cannot be played again, or that carry something from one episode to the next."""

import gymnasium as gym
from toy_envs import Counter

from rollforge.common import ranks


def second_rank_fails():
    return Counter(fault="raise" if ranks.rank() else None, fault_at=40)


gym.register("SecondRankFails-v0", second_rank_fails, max_episode_steps=5)
