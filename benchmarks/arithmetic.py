"""Updates at the reference configs' sizes, against the machine: `python benchmarks/arithmetic.py`.

A real run is stopped at its first round of updates, whose matrix products and convolutions PyTorch counts.
That round, drawing its batches included, is then timed by turns with `peak.cpp`, which finds a core's peak.
"""

import argparse
import contextlib
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from hand_cost import SHORT_PRETRAINING
from speed import spread
from torch.utils.flop_counter import FlopCounterMode

from rollforge import DDPG, MBSAC, R2D2, EnsembleWorldModel
from rollforge.cli.settings import config_from
from rollforge.common.process import keep_freed_memory
from rollforge.modules.compile.step import Compiled
from rollforge.training.console import prepare_console
from rollforge.training.run import Run

MODEL_BASED = "--config mbsac/hopper_di_engine --trainer.callbacks.max_epochs 1"
WORK = {
    "ensemble": (EnsembleWorldModel, "fit", MODEL_BASED),
    "mbsac": (MBSAC, "learn", f"{MODEL_BASED} --data.warmup_steps 1000 --trainer.callbacks.horizons [3,3]"),
    "r2d2": (
        R2D2,
        "learn",
        "--config ngu/montezuma_di_engine --data.warmup_steps 800 --trainer.callbacks null",
    ),
    "ddpg": (
        DDPG,
        "learn",
        "--config dex/geometry_dex --data.num_envs 85 --data.total_capacity 1e5 "
        f"--model.updates_per_chunk 1 {SHORT_PRETRAINING}",
    ),
}
"""The method to time, and flags that reach it soon and leave the size of an update as it is."""


class Measured(Exception):
    """Ends the run."""


def seconds_per_call(function: Callable[[], Any], at_least: float = 2.0) -> float:
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < at_least:
        function()
        calls += 1
    return (time.perf_counter() - started) / calls


def lstm_flops(steps: torch.Size, inward: torch.Size, recurrent: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(steps[:-1]) * (math.prod(inward) + math.prod(recurrent))


def count_flops(work: Callable[[], None]) -> int:
    unknown = {  # to the counter, since oneDNN's LSTM is one operation
        torch.ops.aten.mkldnn_rnn_layer: lstm_flops,
        torch.ops.aten.mkldnn_rnn_layer_backward: lambda *shapes, **_: 2 * lstm_flops(*shapes),
    }
    eager = mock.patch.object(Compiled, "__call__", lambda step, **tensors: step._function(**tensors))
    with eager, FlopCounterMode(display=False, custom_mapping=unknown) as counter:
        work()
    return int(counter.get_total_flops())


def peak_of_one_core() -> float:
    """Return the float32 operations per second that no program can exceed."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-o", f"{folder}/peak"]
        source = Path(__file__).with_name("peak.cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, str(source)], check=True)
        return float(subprocess.check_output([f"{folder}/peak"]))


def report(name: str, work: Callable[[], None], rounds: int) -> None:
    flops = count_flops(work)
    work()  # records its tapes
    machine, seconds = [], []
    for _ in range(rounds):
        machine.append(torch.get_num_threads() * peak_of_one_core())
        seconds.append(seconds_per_call(work))
    shares = [flops / each / rate for each, rate in zip(seconds, machine, strict=True)]
    print(
        f"{name}: {flops / 1e9:,.1f} GFLOP in {spread(seconds, '.3g')} s, "
        f"{spread(shares, '.0%')} of {spread([rate / 1e9 for rate in machine], '.0f')} GFLOP/s",
        flush=True,
    )


def measure(name: str, threads: int, rounds: int) -> None:
    owner, method, flags = WORK[name]
    call = getattr(owner, method)

    def intercept(*arguments: Any) -> None:
        if run.trainer.datamodule.steps_to_learn_from:  # type: ignore[attr-defined]
            report(name, lambda: call(*arguments), rounds)
            raise Measured

    flags += " --trainer.accelerator cpu --trainer.enable_progress_bar false"
    flags += f" --run.eval_every null --run.stop_return null --run.threads {threads}"
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(owner, method, intercept):
        run = Run(config_from([*flags.split(), "--run.dir", folder]))
        with contextlib.suppress(Measured):
            run.train()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--threads", type=int, default=1, help="each must have a core of its own")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    keep_freed_memory()
    prepare_console()
    for each in options.work:
        measure(each, options.threads, options.rounds)
