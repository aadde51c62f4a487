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


def fit_command(tree: Path, config: str, flags: str) -> list[str]:
    fixed = ["--run.threads=1", "--trainer.accelerator=cpu"]
    return [sys.executable, f"{tree}/train.py", "fit", f"--config={config}", *fixed, *flags.split()]


def compare(commands: list[list[str]], steps: int, skipped: int, turns: int) -> str:
    """Return the steady rates of two `fit` commands, and the ratio of the first to the second."""
    flags = ["--run.eval_every=null", "--run.eval_episodes=1", "--trainer.callbacks+=by_turns.Turns"]
    flags += [f"--trainer.callbacks.steps={steps}", f"--trainer.callbacks.skipped={skipped}"]
    with tempfile.TemporaryDirectory() as folder:
        runs = [
            subprocess.Popen(
                [*command, *flags, f"--run.dir={folder}/{index}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": str(HERE)},
            )
            for index, command in enumerate(commands)
        ]
        for run in runs:
            rate_of(run)  # start-up and compiling
        ours, theirs = zip(*([take_turn(run) for run in runs] for _ in range(turns)), strict=True)
        for run in runs:
            run.kill()
            run.communicate()
    low, middle, high = statistics.quantiles([a / b for a, b in zip(ours, theirs, strict=True)], n=4)
    rates = " against ".join(f"{statistics.median(each):,.0f}" for each in (ours, theirs))
    return f"{rates} env steps per CPU second: {middle:.2f} times (quartiles {low:.2f} and {high:.2f})"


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
    config = f"{options.other}/configs/{options.preset}.yaml"
    ours = fit_command(HERE.parent, options.ours or config, options.flags)
    theirs = fit_command(options.other, config, options.flags)
    print(compare([ours, theirs], options.steps, options.skipped, options.turns))


if __name__ == "__main__":
    main()
