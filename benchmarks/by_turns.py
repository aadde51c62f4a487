"""A preset's speed beside that of another checkout: `python benchmarks/by_turns.py OTHER_TREE ppo/hopper`.

Both runs stay alive on one thread each, and take short turns, so a machine's drift hits both alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

HERE = Path(__file__).resolve().parent
MARK = "turn:"


class Turns(Callback):
    """After each `steps` env steps, prints their rate per CPU second, and waits for a line of input."""

    def __init__(self, steps: int, skipped: int) -> None:
        self.steps, self._until, self._start = steps, skipped, (0, 0.0)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        done = trainer.datamodule.env_steps
        if done >= self._until:
            print(MARK, (done - self._start[0]) / (time.process_time() - self._start[1]), flush=True)
            trainer.should_stop = not sys.stdin.readline()
            self._until, self._start = done + self.steps, (done, time.process_time())


def rate_of(run: "subprocess.Popen[str]") -> float:
    assert run.stdout is not None
    return next(float(line.split()[1]) for line in run.stdout if line.startswith(MARK))


def take_turn(run: "subprocess.Popen[str]") -> float:
    print(file=run.stdin, flush=True)
    return rate_of(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("preset", help="both run the other checkout's version of it")
    parser.add_argument("--ours", help="another preset, for this checkout to run instead")
    parser.add_argument("--flags", default="", help="further flags for both runs")
    parser.add_argument("--steps", type=int, default=4096, help="env steps in a turn")
    parser.add_argument("--skipped", type=int, default=5200, help="env steps before the first turn")
    parser.add_argument("--turns", type=int, default=30)
    options = parser.parse_args()
    theirs_config = f"{options.other}/configs/{options.preset}.yaml"
    flags = [
        "--model.compile=true",
        "--run.threads=1",
        "--run.eval_every=null",
        "--run.eval_episodes=1",
        "--trainer.accelerator=cpu",
    ]
    flags += ["--trainer.callbacks+=by_turns.Turns", f"--trainer.callbacks.steps={options.steps}"]
    flags += [f"--trainer.callbacks.skipped={options.skipped}", *options.flags.split()]
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            subprocess.Popen(
                [
                    sys.executable,
                    f"{tree}/train.py",
                    "fit",
                    f"--config={config}",
                    *flags,
                    f"--run.dir={folder}/{i}",
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": str(HERE)},
            )
            for i, (tree, config) in enumerate(
                [(HERE.parent, options.ours or theirs_config), (options.other, theirs_config)]
            )
        ]
        for run in runs:
            rate_of(run)  # start-up and compiling
        ours, theirs = zip(*([take_turn(run) for run in runs] for _ in range(options.turns)), strict=True)
        for run in runs:
            run.communicate()
    low, middle, high = statistics.quantiles([a / b for a, b in zip(ours, theirs, strict=True)], n=4)
    rates = " against ".join(f"{statistics.median(each):,.0f}" for each in (ours, theirs))
    print(f"{options.ours or options.preset}: {rates} env steps per CPU second")
    print(f"Median ratio of {options.turns} turns: {middle:.3f} (quartiles {low:.3f} and {high:.3f})")


if __name__ == "__main__":
    main()
