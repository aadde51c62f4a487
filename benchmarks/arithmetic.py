"""Updates at the reference configs' sizes, against the machine: `python benchmarks/arithmetic.py`.

A real run is stopped at its first update, whose matrix products and convolutions PyTorch counts. That
update is then timed by turns with a product of two large square matrices.
"""

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from speed import spread
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from rollforge.cli.console import prepare_console
from rollforge.cli.fit import Run
from rollforge.common.heap import keep_freed_memory
from rollforge.modules.updater import Updater

MBSAC = "--config mbsac/hopper_di_engine --data.warmup_steps 1000 --trainer.callbacks.max_epochs 1"
WORK = {
    "ensemble": ("EnsembleWorldModel._update", MBSAC),
    "mbsac": ("MBSAC.update", f"{MBSAC} --trainer.callbacks.horizons [3,3]"),
    "r2d2": (
        "R2D2.update",
        "--config ngu/montezuma_di_engine --data.warmup_steps 800 --trainer.callbacks null",
    ),
    "ddpg": (
        "DDPG.update",
        "--config dex/geometry_dex --data.num_envs 85 --data.total_capacity 1e5 "
        '--model.point_cloud.pretraining {"run":{"total_steps":256,"eval_episodes":1},'
        '"data":{"init_args":{"chunk_steps":16}}}',
    ),
}
"""The update's name, and flags that reach it soon and leave its size as it is."""
SIDE = 2048


class Measured(Exception):
    """Ends the run."""


def seconds_per_call(function: Callable[[], Any], at_least: float = 1.0) -> float:
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < at_least:
        function()
        calls += 1
    return (time.perf_counter() - started) / calls


def count_flops(updater: Updater, tensors: dict[str, Tensor]) -> int:
    # oneDNN's LSTM is one operation, which the counter does not know.
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        updater._run(**tensors)
    return int(counter.get_total_flops())


def report(name: str, updater: Updater, tensors: dict[str, Tensor], rounds: int) -> None:
    flops, square = count_flops(updater, tensors), torch.randn(SIDE, SIDE)
    updater.step(**tensors)  # compiles
    machine, seconds = [], []
    for _ in range(rounds):
        machine.append(2 * SIDE**3 / seconds_per_call(lambda: square @ square))
        seconds.append(seconds_per_call(lambda: updater.step(**tensors)))
    shares = [flops / each / rate for each, rate in zip(seconds, machine, strict=True)]
    print(
        f"{name}: {flops / 1e9:,.2f} GFLOP in {spread([1e3 * each for each in seconds], ',.1f')} ms, "
        f"{spread(shares, '.0%')} of {spread([rate / 1e9 for rate in machine], '.0f')} GFLOP/s",
        flush=True,
    )


def measure(name: str, threads: int, rounds: int) -> None:
    (wanted, flags), call = WORK[name], Updater.__call__

    def intercept(updater: Updater, **tensors: Tensor) -> None:
        if updater._update.__qualname__ != wanted:
            return call(updater, **tensors)
        report(name, updater, tensors, rounds)
        raise Measured

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Updater, "__call__", intercept):
        flags += f" --trainer.accelerator cpu --trainer.enable_progress_bar false --run.threads {threads}"
        with contextlib.suppress(Measured):
            Run([*flags.split(), "--run.dir", folder]).train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()
    prepare_console()
    for each in options.work:
        measure(each, options.threads, options.rounds)
