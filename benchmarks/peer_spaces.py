"""Memory and several choices beside Stable-Baselines3: `python benchmarks/peer_spaces.py memory`.

It needs stable-baselines3, and for `memory` also sb3-contrib and popgym. The peer takes the settings of our
config, and the two take turns on one thread. Rates leave out start-up, the first rollout and evaluation.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from lightning.pytorch import Callback

import rollforge
import rollforge.envs
from rollforge.common.io.config_files import read_config
from rollforge.common.io.metrics_file import read_metrics

CONFIGS = {"memory": str(Path(__file__).with_name("configs") / "repeat_previous.yaml"), "match": "ppo/match"}
EPISODES = 100


class Clock(Callback):
    """Notes the env steps and the CPU time after each round of updates."""

    def __init__(self) -> None:
        self.marks: list[tuple[int, float]] = []

    def mark(self, env_steps: int) -> None:
        self.marks.append((env_steps, time.process_time()))

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self.mark(trainer.datamodule.env_steps)

    @property
    def rate(self) -> float:
        (first, start), (last, end) = self.marks[0], self.marks[-2]  # an evaluation may precede the last
        return (last - first) / (end - start)


def ours(config: str, seed: int) -> tuple[float, float]:
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"run.dir": folder, "run.eval_every": None, "run.eval_episodes": EPISODES}
        settings |= {"seed_everything": seed, "trainer.callbacks": [clock]}
        rollforge.fit(config, settings)
        return read_metrics(Path(folder, "metrics.csv"))[-1]["eval_return"], clock.rate


def theirs(config: str, seed: int) -> tuple[float, float]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    read = read_config(config)
    model, data = read["model"]["init_args"], read["data"]["init_args"]
    kind, policy, network = PPO, "MlpPolicy", {"net_arch": model.get("hidden_sizes", [64, 64])}
    if "actor" in model:
        from sb3_contrib import RecurrentPPO

        kind, policy = RecurrentPPO, "MlpLstmPolicy"
        network["lstm_hidden_size"] = model["actor"]["memory_size"]
    envs = make_vec_env(lambda: gym.make(data["env_id"]), data["num_envs"], seed=seed)
    shared = {name: float(model[name]) for name in ("learning_rate", "gamma", "gae_lambda")}
    shared |= {"n_steps": data["chunk_steps"], "batch_size": model["batch_size"], "n_epochs": model["epochs"]}
    learner, clock = kind(policy, envs, policy_kwargs=network, seed=seed, device="cpu", **shared), Clock()
    train = learner.train

    def train_and_mark() -> None:
        train()
        clock.mark(learner.num_timesteps)

    learner.train = train_and_mark
    learner.learn(int(read["run"]["total_steps"]))
    return evaluate_policy(learner, envs, EPISODES)[0], clock.rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CONFIGS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    options = parser.parse_args()
    torch.set_num_threads(1)
    lines = []
    for seed in options.seeds:
        config = CONFIGS[options.task]
        (score, rate), (peer_score, peer_rate) = ours(config, seed), theirs(config, seed)
        lines.append(
            f"Seed {seed}: a return of {score:.3f} against {peer_score:.3f}, at {rate:,.0f} against "
            f"{peer_rate:,.0f} env steps per CPU second ({rate / peer_rate:.2f} times)"
        )
    print("\n".join(lines))


if __name__ == "__main__":
    main()
