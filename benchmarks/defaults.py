"""The defaults alone, beside Stable-Baselines3's in the same CPU time: `python benchmarks/defaults.py`.

A run is given its algorithm, env, seed and budget, and no other setting. A score is the final policy's mean
return over 50 episodes. CPU time is that of the whole command, with its imports, compiling and evaluations.
Run it again to go on: finished runs are only read.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
from inventory import base_stock_return

HERE = Path(__file__).resolve().parent
EPISODES = 50
INVENTORY = "inventory:Inventory-v0"
LANDER = "LunarLanderContinuous-v3"


class Task(NamedTuple):
    env_id: str
    steps: dict[str, int]
    """Each algorithm's budget."""
    reward_unit: float | None = None

    @property
    def env_kwargs(self) -> dict[str, float]:
        return {"reward_unit": self.reward_unit} if self.reward_unit else {}


TASKS = {
    "inventory": Task(INVENTORY, {"PPO": 100_000, "SAC": 25_000, "XQC": 20_000}),
    "inventory-1e-6": Task(INVENTORY, {"PPO": 100_000, "SAC": 25_000, "XQC": 20_000}, reward_unit=1e-6),
    "pendulum": Task("Pendulum-v1", {"PPO": 120_000, "SAC": 20_000}),
    "acrobot": Task("Acrobot-v1", {"PPO": 120_000}),
    "lunar-lander": Task(LANDER, {"PPO": 800_000, "SAC": 100_000}),
}


def cpu_seconds_of(*arguments: object) -> float:
    """Run Python with these arguments on one thread, and return the CPU time that it took."""
    search_path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "OMP_NUM_THREADS": "1"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_ours(task: Task, algorithm: str, seed: int, folder: Path) -> dict[str, float]:
    settings = {
        "model": algorithm,
        "data.env_id": task.env_id,
        "data.env_kwargs": json.dumps(task.env_kwargs),
        "seed_everything": seed,
        "run.total_steps": task.steps[algorithm],
        "run.eval_every": "null",
        "run.eval_episodes": EPISODES,
        "run.dir": folder,
    }
    seconds = cpu_seconds_of(HERE.parent / "train.py", "fit", *(f"--{k}={v}" for k, v in settings.items()))
    return {"return": json.loads((folder / "summary.json").read_text())["eval_return"], "seconds": seconds}


def run_peer(task: Task, algorithm: str, seed: int, seconds: float, out: Path) -> None:
    """Train Stable-Baselines3 until this process has used `seconds`. Its evaluation comes free."""
    import stable_baselines3
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    def make() -> gym.Env[Any, Any]:
        env: gym.Env[Any, Any] = Monitor(gym.make(task.env_id, None, None, **task.env_kwargs))
        return env

    model = getattr(stable_baselines3, algorithm)("MlpPolicy", make(), seed=seed, device="cpu")
    model.learn(10**9, callback=lambda *_: time.process_time() < seconds)
    env = make()
    env.reset(seed=seed + 1)
    score, _ = evaluate_policy(model, env, EPISODES)
    out.write_text(json.dumps({"return": float(score), "steps": model.num_timesteps}))


def cell(files: list[Path], key: str, unit: float = 1.0) -> str:
    return " / ".join(f"{json.loads(x.read_text())[key] / unit:,.0f}" if x.exists() else "-" for x in files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--algorithms", nargs="+", default=["PPO", "SAC", "XQC"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203])
    parser.add_argument("--libraries", nargs="*", choices=["ours", "sb3"], default=["ours", "sb3"])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/defaults"))
    parser.add_argument("--peer-seconds", type=float, help="make one run of the peer, in this process")
    options = parser.parse_args()
    if options.peer_seconds:
        task = TASKS[options.tasks[0]]
        run_peer(task, options.algorithms[0], options.seeds[0], options.peer_seconds, options.out)
        return
    options.out.mkdir(parents=True, exist_ok=True)
    print(f"The hand-made policy earns {base_stock_return():,.0f} on the inventory env.\n")
    print("| Task | Algorithm | Env steps | Return | CPU seconds | Stable-Baselines3 |\n" + "|---" * 6 + "|")
    for name in options.tasks:
        task = TASKS[name]
        for algorithm in (each for each in options.algorithms if each in task.steps):
            ours, theirs = (
                [options.out / f"{name}-{algorithm}-{seed}-{library}.json" for seed in options.seeds]
                for library in ("ours", "sb3")
            )
            for seed, own, peer in zip(options.seeds, ours, theirs, strict=True):
                if "ours" in options.libraries and not own.exists():
                    own.write_text(json.dumps(run_ours(task, algorithm, seed, own.with_suffix(""))))
                if "sb3" in options.libraries and algorithm != "XQC" and own.exists() and not peer.exists():
                    flags = ["--tasks", name, "--algorithms", algorithm, "--seeds", seed, "--out", peer]
                    cpu_seconds_of(__file__, *flags, "--peer-seconds", json.loads(own.read_text())["seconds"])
            unit = task.reward_unit or 1.0
            cells = [cell(ours, "return", unit), cell(ours, "seconds"), cell(theirs, "return", unit)]
            print(f"| {name} | {algorithm} | {task.steps[algorithm]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
