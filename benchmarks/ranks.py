"""The speed-up of two CPU ranks over one: `python benchmarks/ranks.py`, on a quiet machine."""

import subprocess
import sys
import tempfile
from pathlib import Path

from rollforge.common.metrics_file import read_metrics

FLAGS = "--config ppo/hopper --model.compile true --run.total_steps 81920 --run.eval_every null"


def rate(ranks: int) -> float:
    """Return the env steps per second of a run's second half."""
    with tempfile.TemporaryDirectory() as folder:
        train = [sys.executable, str(Path(__file__).resolve().parents[1] / "train.py"), "fit", *FLAGS.split()]
        subprocess.run(
            [*train, f"--trainer.devices={ranks}", f"--run.dir={folder}"], check=True, capture_output=True
        )
        rows = [row for row in read_metrics(Path(folder, "metrics.csv")) if "eval_return" not in row]
    first, last = rows[len(rows) // 2], rows[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])


if __name__ == "__main__":
    for _ in range(3):
        one, two = rate(1), rate(2)
        print(f"one rank {one:,.0f} env steps/s, two ranks {two:,.0f}: {two / one:.2f} times", flush=True)
