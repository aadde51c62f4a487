"""Env steps/s beside Stable-Baselines3: `python benchmarks/speed.py ppo`, on a quiet machine.

Each library runs in a fresh process, by turns, at the settings of `configs/bench/`. The steady rate
is taken after a warm-up, with no evaluation. Start-up is the time from the command to the first update.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

WINDOWS = {"ppo": (4_096, 24_576), "sac": (500, 1_500)}
"""The env steps between which the rate is measured."""
FIRST_UPDATE = {"ppo": 2_048, "sac": 310}

Marks = list[tuple[int, float]]
"""Env steps that have been collected and learned from, with the time."""


def run_rollforge(algorithm: str, threads: int) -> Marks:
    from lightning.pytorch import Callback

    from rollforge.cli.fit import Run

    marks: Marks = []

    class Clock(Callback):
        def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
            marks.append((trainer.datamodule.env_steps, time.time()))

    with tempfile.TemporaryDirectory() as folder:
        flags = (
            f"--config bench/{algorithm} --run.total_steps {WINDOWS[algorithm][1]} --run.threads {threads}"
        )
        run = Run([*flags.split(), "--run.eval_episodes", "1", "--run.dir", folder])
        run.trainer.callbacks.append(Clock())  # type: ignore[attr-defined]
        run.train()
    return marks


def run_sb3(algorithm: str, threads: int) -> Marks:
    import torch
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(threads)
    model: Any
    if algorithm == "ppo":
        envs = VecNormalize(make_vec_env("Hopper-v5", 8, seed=1), norm_reward=False)
        model = PPO("MlpPolicy", envs, n_steps=256, batch_size=64, n_epochs=10, seed=1, device="cpu")
    else:
        model = SAC("MlpPolicy", "Hopper-v5", learning_starts=300, batch_size=256, seed=1, device="cpu")
    marks: Marks = []
    train = model.train

    def timed(*args: Any, **kwargs: Any) -> None:
        train(*args, **kwargs)
        marks.append((model.num_timesteps, time.time()))

    model.train = timed
    model.learn(WINDOWS[algorithm][1])
    return marks


LIBRARIES = {"rollforge": run_rollforge, "sb3": run_sb3}


def measure(library: str, algorithm: str, threads: int) -> dict[str, float]:
    started = time.time()
    command = [sys.executable, __file__, algorithm, "--child", library, str(threads)]
    child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode:
        sys.exit(
            f"{library} failed. Is the extra installed? pip install -e '.[bench]'\n{child.stderr[-2000:]}"
        )
    marks, memory = json.loads(child.stdout.splitlines()[-1])
    window = [mark for mark in marks if mark[0] >= WINDOWS[algorithm][0]]
    return {
        "rate": (window[-1][0] - window[0][0]) / (window[-1][1] - window[0][1]),
        "start-up": next(at for steps, at in marks if steps >= FIRST_UPDATE[algorithm]) - started,
        "memory": memory,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=WINDOWS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        marks = LIBRARIES[options.child[0]](options.algorithm, int(options.child[1]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 2**10
        )
        print(json.dumps([marks, peak]))
        return

    # The first round finds each library's best thread count, and fills our compilation cache.
    best = {}
    for library in LIBRARIES:
        trials = {n: measure(library, options.algorithm, n) for n in sorted({1, min(2, os.cpu_count() or 1)})}
        best[library] = max((trial["rate"], n) for n, trial in trials.items())[1]
        for n, trial in trials.items():
            print(
                f"trial: {library}, threads {n}: " + ", ".join(f"{k} {v:,.1f}" for k, v in trial.items()),
                flush=True,
            )
    rounds = [
        {name: measure(name, options.algorithm, n) for name, n in best.items()} for _ in range(options.rounds)
    ]

    print("\n| library | threads | env steps/s, by round | start-up, s | peak memory, MiB |")
    print("|---|---|---|---|---|")
    for library, threads in best.items():
        rates, start_up, memory = (
            [each[library][k] for each in rounds] for k in ("rate", "start-up", "memory")
        )
        shown = " / ".join(f"{rate:,.0f}" for rate in rates)
        print(f"| {library} | {threads} | {shown} | {statistics.median(start_up):.1f} | {max(memory):,.0f} |")
    ratios = [each["rollforge"]["rate"] / each["sb3"]["rate"] for each in rounds]
    print(f"\nratio: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
