"""Learning results, each beside its controls: `python benchmarks/learning.py SUITE`.

Every run is one `train.py fit` on one thread. Run it again to resume: finished runs are only read.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from suites import SUITES, Arm

from rollforge.common.io.metrics_file import read_metrics

HERE = Path(__file__).resolve().parent
CONTROLS = HERE.parent / "tests" / "support"
"""The folder of `controls.py`, which the tests use too."""


def train(arm: Arm, seed: int, folder: Path, meshes: Path | None) -> bool:
    if (folder / "summary.json").exists():
        return True
    flags = arm.flags
    for name, value in {"{suite}": folder.parents[1], "{seed}": seed, "{meshes}": meshes}.items():
        flags = [flag.replace(name, str(value)) for flag in flags]
    flags += [f"--seed_everything={seed}", f"--run.dir={folder}", "--run.resume=auto", "--run.threads=1"]
    folder.parent.mkdir(parents=True, exist_ok=True)
    search_path = os.pathsep.join(filter(None, [str(HERE), str(CONTROLS), os.environ.get("PYTHONPATH")]))
    with folder.with_suffix(".log").open("a") as log:
        command = [sys.executable, str(HERE.parent / "train.py"), "fit", *flags]
        status = subprocess.run(command, stdout=log, stderr=log, env=os.environ | {"PYTHONPATH": search_path})
    print(f"{folder}: {'failed, see ' + log.name if status.returncode else 'done'}", flush=True)
    return status.returncode == 0


def results_of(folder: Path, target: float | None) -> dict[str, Any]:
    if not (folder / "summary.json").exists():
        return {}
    rows = read_metrics(folder / "metrics.csv")
    results: dict[str, Any] = {name: value for row in rows for name, value in row.items()}  # the latest
    results |= json.loads((folder / "summary.json").read_text())
    curve = [row for row in rows if "eval_return" in row]
    results["untrained_return"] = curve[0]["eval_return"]
    results["mean_of_curve"] = statistics.mean(row["eval_return"] for row in curve)
    results["last_three"] = statistics.mean(row["eval_return"] for row in curve[-3:])
    reached = [row["env_steps"] for row in curve if target is not None and row["eval_return"] >= target]
    results["steps_to_target"] = reached[0] if reached else "never"
    if results.get("best_demo_return"):
        results["times_best_demo"] = results["eval_return"] / results["best_demo_return"]
    return results


def cell(values: list[Any]) -> str:
    """Return each seed's value and, if there are several, their median."""

    def show(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if not isinstance(value, int | float):
            return str(value or "-")
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    numbers = len(values) > 1 and all(type(value) in (int, float) for value in values)
    return " / ".join(map(show, values)) + (f" (**{show(statistics.median(values))}**)" if numbers else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--seeds", type=int, nargs="+", help="by default, the suite's own")
    parser.add_argument("--arms", nargs="*", help="train only these; with none, only print the table")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("--meshes", type=Path, help="the folder of YCB meshes, for the ycb suites")
    options = parser.parse_args()
    suite, out = SUITES[options.suite], options.out / options.suite
    seeds = options.seeds or suite.seeds
    if unknown := set(options.arms or []) - set(suite.arms):
        parser.error(f"{options.suite} has no arm {', '.join(unknown)}, only {', '.join(suite.arms)}")
    if not options.meshes and any("{meshes}" in arm.flags for arm in suite.arms.values()):
        parser.error(f"{options.suite} needs --meshes: docs/hindsight.md says where to get them")

    succeeded = True
    for name, arm in suite.arms.items():  # in turn, since a control may read an earlier arm's folder
        if options.arms is None or name in options.arms:
            with ThreadPoolExecutor(options.jobs) as pool:
                jobs = [
                    pool.submit(train, arm, seed, out / name / f"seed{seed}", options.meshes)
                    for seed in seeds
                ]
            succeeded &= all(job.result() for job in jobs)

    print(f"\nSeeds {' / '.join(map(str, seeds))} (**median**)\n")
    print("| " + " | ".join(["arm", *suite.columns]) + " |\n" + "|---" * (1 + len(suite.columns)) + "|")
    for name, arm in suite.arms.items():
        runs = [results_of(out / name / f"seed{seed}", arm.target) for seed in seeds]
        cells = [cell([run.get(column) for run in runs]) for column in suite.columns]
        print("| " + " | ".join([name, *cells]) + " |")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
