"""Scripted demonstrations for the point mass: rank k plays -(k/20) p plus noise."""

import gymnasium as gym
import numpy as np

import rollforge.envs.factories.selection  # noqa: F401 (registers the env)


def write_point_demos(folder, seed=0, ranks=9, episodes=10, rewards=True):
    folder.mkdir()
    env, rng, rows = gym.make("rollforge/PointMass-v0"), np.random.default_rng(seed), ["episode,score"]
    for rank in range(ranks):
        for index in range(episodes):
            position, _ = env.reset(seed=int(rng.integers(2**31)))
            arrays = {"observations": [], "rewards": []}
            for _ in range(100):
                arrays["observations"].append(position)
                position, reward, *_ = env.step(-(rank / 20) * position + 0.3 * rng.standard_normal(2))
                arrays["rewards"].append(reward)
            np.savez(
                folder / f"{rank}-{index}.npz",
                **(arrays if rewards else {"observations": arrays["observations"]}),
            )
            rows.append(f"{rank}-{index}.npz,{rank}")
    (folder / "ranking.csv").write_text("\n".join(rows))
    return folder
