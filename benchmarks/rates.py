"""What an option does to the env steps/s: `python benchmarks/rates.py OPTION`, on a quiet machine."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

from rollforge.common.io.metrics_file import read_metrics

SHARED = "--model.compile true --run.eval_every null --run.eval_episodes 1 --run.threads 1"
OPTIONS = {
    "two-ranks": ("--config ppo/hopper --run.total_steps 49152", "", "--trainer.devices 2"),
    "h-term": ("--config ppo_h/hopper --run.total_steps 24000", "--model.h_term null", ""),
    "threads": ("--config ppo_h/half_cheetah --run.total_steps 20000", "", "--run.threads null"),
}
"""The flags of both runs, of the one without the option, and of the one with it."""


def spin() -> None:
    while True:
        pass


def rate(flags: str) -> float:
    """Return the env steps per second of a run's second half."""
    with tempfile.TemporaryDirectory() as folder:
        train = [sys.executable, str(Path(__file__).resolve().parents[1] / "train.py"), "fit", *flags.split()]
        subprocess.run([*train, f"--run.dir={folder}"], check=True, capture_output=True)
        rows = [row for row in read_metrics(Path(folder, "metrics.csv")) if "eval_return" not in row]
    first, last = rows[len(rows) // 2], rows[-1]
    return (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("option", choices=OPTIONS)
    parser.add_argument("--busy", type=int, default=0, help="processes that compete for the cores meanwhile")
    options = parser.parse_args()
    both, *own = OPTIONS[options.option]
    for _ in range(options.busy):
        multiprocessing.Process(target=spin, daemon=True).start()
    for _ in range(3):
        off, on = (rate(f"{both} {SHARED} {flags}") for flags in own)
        print(f"without {off:,.0f} env steps/s, with {on:,.0f}: {on / off:.2f} times", flush=True)
