"""Wall time from the command to a Hopper return of 3000: `python benchmarks/time_to_return.py`.

rollforge and Stable-Baselines3 take turns, seed by seed, on a quiet machine. Each evaluates 10 episodes
every 20,000 env steps. A run that never gets there counts as its time for 1M steps. rollforge runs each
seed twice: with an empty compilation cache, and then with the cache that this leaves.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import hoppers

TARGET, BUDGET, EVERY, EPISODES = 3000, 1_000_000, 20_000, 10


def train_sb3(seed: int, folder: Path) -> None:
    """Train on one thread, with settings that suit Hopper."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold

    torch.set_num_threads(1)
    judged = hoppers(EPISODES, seed + 1000)
    judged.training = False
    evaluation = EvalCallback(
        judged, StopTrainingOnRewardThreshold(TARGET), n_eval_episodes=EPISODES, eval_freq=EVERY // 8
    )
    model = PPO(
        "MlpPolicy",
        hoppers(8, seed, scale_returns=True, gamma=0.995),
        learning_rate=lambda left: 3e-4 * max(left, 0),
        n_steps=256,
        batch_size=64,
        n_epochs=10,
        gamma=0.995,
        gae_lambda=0.95,
        vf_coef=0.25,
        policy_kwargs={"log_std_init": -0.5},
        seed=seed,
        device="cpu",
    )
    model.learn(BUDGET, evaluation)
    summary = {"env_steps": model.num_timesteps, "best_eval_return": float(evaluation.best_mean_reward)}
    (folder / "summary.json").write_text(json.dumps(summary))


def seconds_of(library: str, seed: int, cache: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = f"fit --config ppo/hopper --run.stop_return {TARGET} --seed_everything {seed} --run.dir"
        ours = [str(Path(__file__).resolve().parents[1] / "train.py"), *flags.split()]
        theirs = [__file__, "--seeds", str(seed), "--child"]
        started = time.perf_counter()
        command = [sys.executable, *(theirs if library == "sb3" else ours), folder]
        caches = {"XDG_CACHE_HOME": cache}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | caches)
        seconds = time.perf_counter() - started
        summary = json.loads(Path(folder, "summary.json").read_text())
    steps, best = summary["env_steps"], summary["best_eval_return"]
    print(f"{library}, seed {seed}: {seconds:,.0f} s, {steps:,} env steps, return {best:,.0f}", flush=True)
    return seconds


def turn(seed: int, libraries: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        return [seconds_of(library, seed, cache) for library in libraries]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--alone", action="store_true", help="leave out Stable-Baselines3")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        train_sb3(options.seeds[0], options.child)
    else:
        libraries = ["rollforge, cold", "rollforge, warm", *["sb3"] * (not options.alone)]
        turns = [turn(seed, libraries) for seed in options.seeds]
        for library, *seconds in zip(libraries, *turns, strict=True):
            print(f"{library}: a median of {statistics.median(seconds):,.0f} s")
