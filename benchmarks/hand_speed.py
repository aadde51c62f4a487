"""The batched hand beside a loop of single envs: `python benchmarks/hand_speed.py`, on a quiet machine."""

import time

import gymnasium as gym
import numpy as np

from rollforge.common.ranks import cores_per_rank
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for

ENVS, STEPS = 16, 99

if __name__ == "__main__":
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, ENVS, 20))
    batch = factory_for("rollforge/Hand-v0", {"train": ENVS}).make(ENVS, Resources(cores_per_rank(1)))
    singles = [gym.make("rollforge/Hand-v0", train=ENVS) for _ in range(ENVS)]
    for seed in (0, 100, 200):
        batch.reset(seed)
        for index, env in enumerate(singles):
            env.reset(seed=seed + index, options={"task": index})
        started = time.perf_counter()
        batched = [batch.step(action).observation[:, :61] for action in actions]
        between = time.perf_counter()
        looped = [
            [env.step(own)[0]["observation"] for env, own in zip(singles, row, strict=True)]
            for row in actions
        ]
        fast, slow = ENVS * STEPS / (between - started), ENVS * STEPS / (time.perf_counter() - between)
        same = "identical" if np.array_equal(batched, looped) else "DIFFERENT"
        print(f"batched {fast:,.0f} env steps/s, looped {slow:,.0f}: {fast / slow:.2f} times; {same} states")
