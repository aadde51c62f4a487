"""Env steps/s beside other libraries: `python benchmarks/speed.py ppo`, on a quiet machine.

Each library runs in a fresh process, by turns, at the settings of `configs/bench/`. The steady rate
is taken after a warm-up, with no evaluation. Start-up is the time from the command to the end of the
first round of updates. `--bf16` adds a row for rollforge in mixed precision, which is no matched setting.
"""

import argparse
import functools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from peers import Learned, train_sb3, train_sbx, train_torchrl

WINDOWS = {"ppo": (4_096, 24_576), "sac": (500, 1_300)}
"""The env steps between which the rate is measured."""
FIRST_UPDATE = {"ppo": 2_048, "sac": 310}


def train_rollforge(algorithm: str, threads: int, steps: int, learned: Learned, extra: str = "") -> None:
    from rollforge.common.process import keep_freed_memory

    keep_freed_memory()  # as the command line does
    from lightning.pytorch import Callback

    from rollforge.cli.settings import config_from
    from rollforge.training.run import Run

    class Clock(Callback):
        def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
            learned(trainer.datamodule.env_steps)

    with tempfile.TemporaryDirectory() as folder:
        flags = f"--config bench/{algorithm} --run.total_steps {steps} --run.threads {threads} {extra}"
        run = Run(config_from([*flags.split(), "--run.eval_episodes", "1", "--run.dir", folder]))
        run.trainer.callbacks.append(Clock())  # type: ignore[attr-defined]
        run.train()


PEERS = {"sb3": train_sb3, "sbx": train_sbx, "torchrl": train_torchrl}
LIBRARIES: dict[str, Callable[[str, int, int, Learned], None]] = {
    "rollforge": train_rollforge,
    "rollforge, bf16": functools.partial(train_rollforge, extra="--trainer.precision bf16-mixed"),
    **PEERS,
}


def child(library: str, algorithm: str, threads: int) -> None:
    """Print the time at which each count of env steps had been learned from, and the peak memory."""
    marks: list[tuple[int, float]] = []
    LIBRARIES[library](algorithm, threads, WINDOWS[algorithm][1], lambda n: marks.append((n, time.time())))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print("\nmeasured", json.dumps([marks, peak]))


def measure(library: str, algorithm: str, threads: int) -> dict[str, float]:
    started = time.time()
    command = [sys.executable, __file__, algorithm, "--child", library, str(threads)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(
            f"{library} failed. Is the extra installed? pip install -e '.[bench]'\n{result.stderr[-2000:]}"
        )
    marks, memory = json.loads(result.stdout.rpartition("\nmeasured ")[2].splitlines()[0])
    window = [mark for mark in marks if mark[0] >= WINDOWS[algorithm][0]]
    figures = {
        "rate": (window[-1][0] - window[0][0]) / (window[-1][1] - window[0][1]),
        "start-up": next(at for steps, at in marks if steps >= FIRST_UPDATE[algorithm]) - started,
        "memory": memory,
    }
    shown = ", ".join(f"{name} {value:,.1f}" for name, value in figures.items())
    print(f"{library}, threads {threads}: {shown}", flush=True)
    return figures


def spread(values: list[float], form: str = ".2f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def compare(algorithm: str, libraries: list[str], count: int) -> None:
    # Trials find each library's best thread count, and fill our compilation cache.
    choices = sorted({1, min(2, os.cpu_count() or 1)})
    best = {name: max((measure(name, algorithm, n)["rate"], n) for n in choices)[1] for name in libraries}
    rounds = [{name: measure(name, algorithm, n) for name, n in best.items()} for _ in range(count)]

    print("\n| library | threads | env steps/s | start-up, s | peak memory, MiB | our rate over theirs |")
    print("|---" * 6 + "|")
    for name, threads in best.items():
        rates, start_up, memory = ([each[name][k] for each in rounds] for k in ("rate", "start-up", "memory"))
        ratios = [each["rollforge"]["rate"] / each[name]["rate"] for each in rounds]
        cells = [spread(rates, ",.0f"), f"{statistics.median(start_up):.1f}", f"{max(memory):,.0f}"]
        print("| " + " | ".join([name, str(threads), *cells, spread(ratios)]) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", choices=WINDOWS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        child(options.child[0], options.algorithm, int(options.child[1]))
    else:
        ours = ["rollforge", "rollforge, bf16"] if options.bf16 else ["rollforge"]
        compare(options.algorithm, [*ours, *options.peers], options.rounds)
