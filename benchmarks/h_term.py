"""The H-term against a weight of 0, on ElegantRL's tasks: `python benchmarks/h_term.py`.

Each run adds a row to `--scores`, and a run that has a row is skipped, so several commands can share the
work. The table and the chart are then made from all rows.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import rollforge
from rollforge.envs.base import Array
from rollforge.results import statistics
from rollforge.results.runs import read_json


class Task(NamedTuple):
    env_steps: int
    seeds: int
    weight: float = 0.125
    config: Path | str | None = None
    """In place of the task's preset."""
    first_seed: int = 1

    @property
    def own_seeds(self) -> range:
        return range(self.first_seed, self.first_seed + self.seeds)

    @property
    def arms(self) -> dict[str, float]:
        return {"H-term": self.weight, "Without": 0.0}


# The budgets were fixed beforehand, so that a run without the term ends well into its learning.
TASKS = {
    "hopper": Task(500_000, 20),
    "hopper_long": Task(1_000_000, 20, config="ppo_h/hopper", first_seed=201),
    "swimmer": Task(2_000_000, 16),  # its return stays near 40 for most of these
    "half_cheetah": Task(500_000, 16),
    "walker2d": Task(1_000_000, 6),
    "ant": Task(800_000, 6),
    "humanoid": Task(1_200_000, 6),  # without the term, half of the seeds walk by then
    "swimmer_density": Task(300_000, 30, 1.0, Path(__file__).with_name("configs") / "swimmer_density.yaml"),
}
EPISODES = 20


def train(task: str, weight: float, seed: int) -> float:
    settings = {"seed_everything": seed, "model.h_term.weight": weight, "run.threads": 1}
    settings |= {"run.total_steps": TASKS[task].env_steps, "run.eval_episodes": EPISODES}
    with tempfile.TemporaryDirectory() as folder:
        config = TASKS[task].config or f"ppo_h/{task}"
        run = rollforge.fit(config, {**settings, "run.eval_every": None, "run.dir": folder})
        return float(read_json(run / "summary.json")["eval_return"])


def read(path: Path, task: str, weight: float) -> dict[int, float]:
    """Return each seed's score."""
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["task"], float(row["weight"])) == (task, weight)]
    return {int(row["seed"]): float(row["return"]) for row in rows}


def pairs(path: Path, task: str) -> list[Array]:
    """Return each arm's scores, on the seeds that both have. One seed's runs start alike."""
    arms = [read(path, task, weight) for weight in TASKS[task].arms.values()]
    seeds = sorted(arms[0].keys() & arms[1].keys())
    return [np.array([arm[seed] for seed in seeds]) for arm in arms]


def verdict(low: float, high: float, neutral: float) -> str:
    return "higher" if low > neutral else "lower" if high < neutral else "inconclusive"


def table_row(task: str, term: Array, plain: Array) -> str:
    low, high = statistics.bootstrap(statistics.mean_difference, term, plain, paired=True)
    gain = f"{term.mean() - plain.mean():+,.0f} ({low:,.0f} to {high:,.0f})"
    gain += f": {verdict(low, high, 0)}"
    low, high = statistics.bootstrap(statistics.variance_ratio, term, plain, paired=True)
    ratio = f"{statistics.variance_ratio(term, plain):.2f} ({low:.2f} to {high:.2f})"
    ratio += f": {verdict(low, high, 1)}"
    means = f"{term.mean():,.0f} | {plain.mean():,.0f}"
    return f"| {task} | {TASKS[task].env_steps:,} | {len(term)} | {means} | {gain} | {ratio} |"


def draw(scores: dict[str, list[Array]], path: Path) -> None:
    figure = Figure(figsize=(2.1 * len(scores), 3.2), layout="constrained")
    for axes, (task, arms) in zip(
        figure.subplots(1, len(scores), squeeze=False)[0], scores.items(), strict=True
    ):
        for place, returns in enumerate(arms):
            color = f"C{place}"
            axes.plot(place + np.linspace(-0.25, 0.05, len(returns)), returns, ".", color=color, alpha=0.7)
            axes.vlines(place + 0.22, *statistics.bootstrap(statistics.mean, returns), color=color)
            axes.plot(place + 0.22, returns.mean(), "D", color=color)
        axes.set_xticks(range(len(arms)), list(TASKS[task].arms))
        axes.set(title=task, xlim=(-0.5, 1.5))
    figure.supylabel("Final return")
    figure.supxlabel("Each seed, and the mean with its 95% interval", fontsize="medium")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS), help="train only these")
    parser.add_argument("--seeds", type=int, nargs="+", help="by default, each task's own")
    parser.add_argument("--scores", type=Path, default=Path("runs/benchmarks/h-term.csv"))
    options = parser.parse_args()
    path: Path = options.scores
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("task,weight,seed,return\n")
    for task in options.tasks:
        for seed in options.seeds or TASKS[task].own_seeds:
            for weight in TASKS[task].arms.values():
                if seed not in read(path, task, weight):
                    score = train(task, weight, seed)
                    with path.open("a") as file:
                        file.write(f"{task},{weight},{seed},{score:.1f}\n")

    scores = {task: arms for task in TASKS if len((arms := pairs(path, task))[0]) > 1}
    if scores:
        print("\n| Task | Env steps | Seeds | With the term | Without | Mean's gain | Variance's ratio |")
        print("|---" * 7 + "|", *(table_row(task, *arms) for task, arms in scores.items()), sep="\n")
        draw(scores, path.with_suffix(".png"))


if __name__ == "__main__":
    main()
