"""Stable-Baselines3, SBX and TorchRL on Hopper, at the settings of `configs/bench/`."""

import importlib
import os
from collections.abc import Callable
from typing import Any

Learned = Callable[[int], None]
"""Called with the env steps so far, after each round of updates."""


def hoppers(count: int, seed: int, scale_returns: bool = False, gamma: float = 0.99) -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    return VecNormalize(make_vec_env("Hopper-v5", count, seed=seed), norm_reward=scale_returns, gamma=gamma)


def _train(package: str, algorithm: str, steps: int, learned: Learned) -> None:
    library = importlib.import_module(package)  # they have the same interface
    shared = {"learning_rate": 3e-4, "seed": 1, "device": "cpu"}
    if algorithm == "ppo":
        model = library.PPO("MlpPolicy", hoppers(8, 1), n_steps=256, batch_size=64, n_epochs=10, **shared)
    else:
        rounds = {"learning_starts": 300, "train_freq": 10, "gradient_steps": 10}
        model = library.SAC("MlpPolicy", "Hopper-v5", batch_size=256, **rounds, **shared)
    train = model.train

    def train_and_report(*args: Any, **kwargs: Any) -> None:
        train(*args, **kwargs)
        learned(model.num_timesteps)

    model.train = train_and_report
    model.learn(steps)


def train_sb3(algorithm: str, threads: int, steps: int, learned: Learned) -> None:
    import torch

    torch.set_num_threads(threads)
    _train("stable_baselines3", algorithm, steps, learned)


def train_sbx(algorithm: str, threads: int, steps: int, learned: Learned) -> None:
    os.environ |= {"JAX_PLATFORMS": "cpu", "PJRT_NPROC": str(threads), "NPROC": str(threads)}
    _train("sbx", algorithm, steps, learned)


def train_torchrl(algorithm: str, threads: int, steps: int, learned: Learned) -> None:
    import peer_torchrl
    import torch

    torch.set_num_threads(threads)
    torch.manual_seed(1)
    {"ppo": peer_torchrl.ppo, "sac": peer_torchrl.sac}[algorithm](steps, learned)
