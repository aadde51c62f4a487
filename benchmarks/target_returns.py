"""The env steps to ElegantRL's target returns: `python benchmarks/target_returns.py`.

A run stops at an evaluation that reaches its target, and then plays 20 fresh episodes. If those fall short,
it goes on until an evaluation beats the one that stopped it. Run it again to resume.
"""

import argparse
import statistics
from pathlib import Path
from typing import NamedTuple

import rollforge
from rollforge.results.runs import read_json


class Task(NamedTuple):
    target: float
    budget: int
    """The env steps over which the learning rate falls."""
    eval_every: int


TASKS = {
    "hopper_long": Task(3500, 3_000_000, 50_000),
    "swimmer": Task(360, 3_000_000, 50_000),
    "half_cheetah": Task(4800, 1_000_000, 50_000),
    "ant": Task(6000, 10_000_000, 200_000),
    "humanoid_long": Task(8000, 10_000_000, 200_000),
}
FRESH_EPISODES = 20


def row(name: str, seed: int, folder: Path) -> str:
    task = TASKS[name]
    settings = {"seed_everything": seed, "run.dir": str(folder), "run.resume": "auto", "run.threads": 1}
    settings |= {"run.total_steps": task.budget, "run.eval_every": task.eval_every}
    stop = task.target
    while True:
        rollforge.fit(f"ppo/{name}", settings | {"run.stop_return": stop})
        summary = read_json(folder / "summary.json")
        steps = summary["env_steps"]
        played = rollforge.evaluate(folder / "checkpoints" / "last.ckpt", FRESH_EPISODES, seed=steps)
        fresh = statistics.mean(played.returns)
        if fresh >= task.target or steps >= task.budget:
            reached = "yes" if fresh >= task.target else "no"
            return f"| {name} | {seed} | {task.target:,} | {reached} | {steps:,} | {fresh:,.1f} |"
        stop = summary["eval_return"] + 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/target-returns"))
    options = parser.parse_args()
    rows = [
        row(name, seed, options.out / name / f"seed{seed}")
        for name in options.tasks
        for seed in options.seeds
    ]
    print("\n| Task | Seed | Target | Reached | Env steps | Fresh return |\n" + "|---" * 6 + "|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
