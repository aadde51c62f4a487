"""The CPU time of `report` on 30 and on 300 runs: `python benchmarks/report_time.py`.

The runs have the whole config of `ppo/hopper`, five seeds for each learning rate, and 500 rows of 15 metrics,
as a million steps leave. Each time is a fresh process's, imports and the chart included.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from oversized import TRAIN, children_seconds

from rollforge.common.io import yaml_text

SEEDS, ROWS, METRICS, REPEATS = 5, 500, 15, 3


def write_runs(folder: Path, count: int, config_text: str) -> None:
    config, generator = yaml_text.parse(config_text, "the config"), np.random.default_rng(0)
    header = ",".join(["env_steps", "eval_return", *(f"metric_{n}" for n in range(METRICS - 1))])
    for index in range(count):
        variant, config["seed_everything"] = divmod(index, SEEDS)
        config["model"]["init_args"]["learning_rate"] = (variant + 1) / 10**5
        values = (generator.normal(variant % 7 + 1, 20, (ROWS, METRICS))).cumsum(0).tolist()
        for row in (row for number, row in enumerate(values, 1) if number % 10):
            row[0] = ""  # every tenth row has an evaluation
        rows = [",".join(map(str, [2000 * number, *row])) for number, row in enumerate(values, 1)]
        run = folder / f"{index:03d}"
        run.mkdir(parents=True)
        (run / "config.yaml").write_text(yaml_text.dump(config))
        (run / "metrics.csv").write_text("\n".join([header, *rows, ""]))
        summary = {"format": 1, "env_steps": 2000 * ROWS, "eval_return": values[-1][0]}
        (run / "summary.json").write_text(json.dumps(summary))


def _run(*arguments: str | Path) -> str:
    return subprocess.run(
        [sys.executable, TRAIN, *arguments], check=True, capture_output=True, text=True
    ).stdout


def main() -> None:
    config_text = _run("fit", "--config", "ppo/hopper", "--print_config")
    with tempfile.TemporaryDirectory() as name:
        for count in (30, 300):
            folder, times = Path(name, str(count)), []
            write_runs(folder, count, config_text)
            for _ in range(REPEATS):
                before = children_seconds()
                _run("report", folder, "--out", Path(name, "report"))
                times.append(children_seconds() - before)
            print(f"{count} runs: {statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})")


if __name__ == "__main__":
    main()
