"""Ways to run the trainer from a test."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from rollforge.cli.settings import config_from
from rollforge.common.io.metrics_file import read_metrics
from rollforge.training.run import Run

ROOT = Path(__file__).resolve().parents[2]

QUIET = "--run.eval_episodes 1 --trainer.accelerator cpu --trainer.logger false"
QUICK = f"{QUIET} --model.compile false"
TINY_PPO = f"{QUICK} --data.num_envs 2 --data.chunk_steps 32 --model.batch_size 32 --model.epochs 2"
TINY_SAC = (
    f"{QUICK} --data.warmup_steps 40 --data.chunk_steps 10 --data.capacity 1000 --model.batch_size 16 "
    "--model.hidden_sizes [16] --run.threads 1"
)
TINY_WORLD = (
    "--trainer.callbacks.hidden_sizes [16] --trainer.callbacks.batch_size 16 "
    "--trainer.callbacks.max_epochs 2 --trainer.callbacks.fit_every 30 "
    "--trainer.callbacks.horizons [1,3] --trainer.callbacks.horizon_steps [50,150]"
)
TINY_R2D2 = (
    f"{QUICK} --data.num_envs 2 --data.chunk_steps 5 --data.warmup_steps 30 "
    "--data.capacity 120 --data.burn_in 2 --data.length 6 --data.period 3 --model.batch_size 3 "
    "--model.updates_per_step 0.15 --model.lstm_size 8 --model.hidden_sizes [8] "
    "--model.target_every 2 --run.threads 1"
)
TINY_GOALS = (
    f"{QUICK} --data.num_envs 2 --data.chunk_steps 5 --data.capacity 40 --data.num_eval_envs 3 "
    "--model.batch_size 8 --model.hidden_sizes [8] --run.threads 1"
)
TINY_OBJECTS = '--data.env_kwargs {"train":2,"test":1,"max_episode_steps":7}'
TINY_CLOUD = (
    "--model.point_cloud.num_points 8 --model.point_cloud.feature_size 8 --model.point_cloud.pretraining "
    '{"run":{"total_steps":32,"eval_episodes":1},"data":{"init_args":{"chunk_steps":8}},'
    '"model":{"init_args":{"batch_size":8}}}'
)
TINY_DEX = f"{TINY_GOALS} {TINY_OBJECTS} {TINY_CLOUD} --model.updates_per_chunk 2"
TINY_POINTNET = (
    f"{QUIET} --data.num_envs 2 --data.chunk_steps 5 --model.batch_size 5 --model.num_points 8 "
    '--data.env_kwargs {"train":2,"test":1}'
)
TINY_TEACHER = (
    "--trainer.callbacks RankedReward --trainer.callbacks.teacher TrueReturnTeacher "
    "--trainer.callbacks.hidden_sizes [8] --data.env_kwargs.max_episode_steps 10 --trainer.callbacks.queries "
    '{"labels":12,"per_round":4,"every":80,"clip_steps":3,"candidates":2,"updates_per_label":1}'
)
TINY_CLONING = (
    "--data.env_id Pendulum-v1 --data.env_kwargs.max_episode_steps 10 --data.num_envs 2 "
    "--data.chunk_steps 16 --model.updates_per_step 0.1 --model.hidden_sizes [8] --model.demonstrations "
    '{"source":"noise","stride":null,"episodes":1,"noise_levels":[0,1],"demonstrator":{"run":'
    '{"total_steps":64,"eval_episodes":1},"data":{"init_args":{"chunk_steps":8}}}}'
)
TINY = {
    "ppo": f"--config ppo/pendulum {TINY_PPO}",
    "ppo_h": f"--config ppo_h/hopper {TINY_PPO} --data.env_id Pendulum-v1 --model.hidden_sizes [16] "
    '--model.h_term.window_steps 4 --model.h_term.min_steps 50 --data.env_kwargs {"max_episode_steps":20} '
    "--run.threads 1",
    "sac": f"--config sac/pendulum {TINY_SAC} --model.updates_per_step 0.75",
    "mbpo": f"--config mbpo/pendulum {TINY_SAC} {TINY_WORLD} --model.updates_per_step 1 "
    "--trainer.callbacks.imagination.rollouts 50",
    "mbsac": f"--config mbsac/pendulum {TINY_SAC} {TINY_WORLD} --model.updates_per_step 2",
    "xqc": f"--config xqc/pendulum {TINY_SAC} --model.updates_per_step 0.5",
    "r2d2": f"--config r2d2/cartpole {TINY_R2D2}",
    "ngu": f"--config ngu/corridor {TINY_R2D2} --data.env_id CartPole-v1 --model.eval_epsilon 0.1",
    "ppo_rnd": f"--config ppo/pendulum {TINY_PPO} --trainer.callbacks+ RND "
    "--model.actor.memory gru --model.actor.memory_size 8 --model.sequence_steps 4 "
    "--trainer.callbacks.reward_weight 0.1 --trainer.callbacks.updates_per_step 0.05",
    "trex": f"--config trex/point_mass {TINY_PPO} --trainer.callbacks.pairs 128 "
    "--trainer.callbacks.pairs_per_step 1 --trainer.callbacks.demonstrations.episodes 2 "
    '--trainer.callbacks.demonstrations.demonstrator {"run":{"total_steps":64}}',
    "teacher": f"--config sac/pendulum {TINY_SAC} --model.updates_per_step 0.25 {TINY_TEACHER}",
    "bc": f"--config bc/hopper {QUICK} {TINY_CLONING}",
    "her": f"--config her/reach {TINY_GOALS} --model.updates_per_chunk 2",
    "her_sac": f"--config sac/pendulum {TINY_SAC} --data HindsightDataModule "
    "--data.env_id rollforge/Reach-v0",
    "her_xqc": f"--config xqc/pendulum {TINY_SAC} --model.updates_per_step 0.5 --data HindsightDataModule "
    "--data.env_id rollforge/Spin-v0 --model.goal_as_turn true",
    "dex": f"--config dex/shapes {TINY_DEX} --model.point_cloud.finetune true",
    "pointnet": f"--config pointnet/shapes {TINY_POINTNET}",
    "td3": f"--config {ROOT}/examples/td3.yaml {QUICK} --data.warmup_steps 40 --model.batch_size 16 "
    "--data.capacity 90 --model.updates_per_step 0.5",
    "own_networks": f"--config sac/pendulum {TINY_SAC} --model.updates_per_step 0.5 "
    "--data.env_id toy_envs:Robot-v0 --model.actor.inputs [camera,arm] --model.actor.encoders.camera eye.Eye "
    "--model.actor.body own_algorithms.Body --model.actor.body.normalize true "
    "--model.critic.inputs [arm,true_state]",
    "ppo_mixed": f"--config ppo/pendulum {TINY_PPO} --data.env_id odd_envs:Gripper-v0 --model.target_kl 1e-3 "
    "--model.learning_rate_schedule adaptive --model.desired_kl 1e-4",
    "example": f"--config {ROOT}/examples/a2c.yaml {QUICK} --data.num_envs 2",
}
"""Every algorithm and composition, at a tiny size. An entry here gets the whole conformance suite."""
TRUST = "--run.trust probes --run.trust toy_envs --run.trust a2c --run.trust td3 --run.trust eye"
TRUST += " --run.trust own_algorithms --run.trust odd_envs"


def words(*parts):
    """Split strings into arguments. A path stays whole, and a dict or list becomes JSON."""
    result = []
    for part in parts:
        if isinstance(part, dict | list):
            result.append(json.dumps(part))
        else:
            result += part.split() if isinstance(part, str) else [str(part)]
    return result


def config(*parts):
    """Return the `Config` of a `fit` command."""
    return config_from(words(*parts))


def fit(folder, *parts):
    """Train in this process, and return the finished `Run`."""
    run = Run(config(*parts, *(["--run.dir", folder] if folder else [])))
    run.train()
    return run


def launch(*parts, **environment):
    """Run `train.py` in a new process."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **environment}
    command = [sys.executable, ROOT / "train.py", *words(*parts)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def last(folder):
    return folder / "checkpoints" / "last.ckpt"


def load(path):
    return torch.load(path, weights_only=True)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def learned(folder):
    """Return all that a run has learned: weights, optimisers, callbacks' networks and replay."""
    stored = load(last(folder))
    networks = {name: state["network"] for name, state in stored["callbacks"].items() if "network" in state}
    return [stored["state_dict"], stored["optimizer_states"], networks, stored.get("replay", {})]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def metrics(folder):
    timings = ("wall_seconds", "steps_per_second")
    return [
        {k: v for k, v in row.items() if k not in timings} for row in read_metrics(folder / "metrics.csv")
    ]
