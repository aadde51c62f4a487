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


def layer(name):
    """Return the flag that lays a file of `tests/configs` over the settings before it."""
    return f"--config {ROOT}/tests/configs/{name}.yaml"


def tiny(name, base, flags=QUICK):
    return f"--config {base} {layer(name)} {flags}"


TINY = {
    "ppo": tiny("ppo", "ppo/pendulum"),
    "ppo_h": tiny("ppo_h", "ppo_h/hopper"),
    "sac": tiny("sac", "sac/pendulum"),
    "sac_memory": tiny("sac_memory", "sac/pendulum_angle"),
    "mbpo": tiny("mbpo", "mbpo/pendulum"),
    "mbsac": tiny("mbsac", "mbsac/pendulum"),
    "xqc": tiny("xqc", "xqc/pendulum"),
    "dqn": tiny("dqn", "dqn/cartpole"),
    "iql": f"{layer('iql')} --data.path {ROOT}/tests/support/swings.npz {QUICK}",
    "r2d2": tiny("r2d2", "r2d2/cartpole"),
    "ngu": tiny("ngu", "ngu/corridor"),
    "ppo_rnd": tiny("ppo_rnd", "ppo/pendulum"),
    "trex": tiny("trex", "trex/point_mass"),
    "teacher": tiny("teacher", "sac/pendulum"),
    "bc": tiny("bc", "bc/hopper"),
    "her": tiny("her", "her/reach"),
    "her_sac": tiny("her_sac", "sac/pendulum"),
    "her_xqc": tiny("her_xqc", "xqc/pendulum"),
    "dex": tiny("dex", "dex/shapes"),
    "pointnet": tiny("pointnet", "pointnet/shapes", QUIET),
    "td3": tiny("td3", ROOT / "examples/td3.yaml"),
    "own_networks": tiny("own_networks", "sac/pendulum"),
    "ppo_mixed": tiny("ppo_mixed", "ppo/pendulum"),
    "example": tiny("example", ROOT / "examples/a2c.yaml"),
}
"""Every algorithm and composition, at a tiny size. An entry here gets the whole conformance suite."""

# These shrink any preset of their kind.
TINY_PPO = f"{layer('ppo')} {QUICK}"
TINY_SAC = f"{layer('sizes/sac')} {QUICK}"
TINY_R2D2 = f"{layer('r2d2')} {QUICK}"
TINY_GOALS = f"{layer('sizes/goals')} {QUICK}"
TINY_POINTNET = f"{layer('pointnet')} {QUIET}"
TINY_WORLD = layer("sizes/world_model")
TINY_OBJECTS = layer("sizes/objects")
TINY_CLOUD = layer("sizes/point_cloud")
TINY_TEACHER = layer("sizes/teacher")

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
