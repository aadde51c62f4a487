"""The share of Lightning, logging and TensorDict: `python benchmarks/overhead.py [PRESET ...]` (Unix).

A timer samples the stack while a preset trains. A sample belongs to the innermost frame that is ours or
theirs, so the tensor copies that TensorDict makes count against it.
"""

import argparse
import collections
import signal
import tempfile
import time
from types import FrameType
from typing import Any

from lightning.pytorch import Callback

from rollforge.cli.settings import config_from
from rollforge.common.process import keep_freed_memory
from rollforge.training.console import prepare_console
from rollforge.training.run import Run

PRESETS = ("ppo/hopper", "ppo/cartpole", "sac/hopper_paper", "mbsac/hopper", "ngu/corridor", "her/reach")
OWNERS = {
    "Lightning": ("lightning",),
    "logging": (
        "tensorboard",
        "torch.utils.tensorboard",
        "tqdm",
        "rollforge.training.plugins.loggers",
        "rollforge.training.plugins.loggers",
        "rollforge.training.callbacks.metrics",
        "rollforge.training.callbacks.progress",
        "rollforge.common.meter",
    ),
    "TensorDict": ("tensordict", "torchrl"),
    "work": ("rollforge",),
}


def owner_of(frame: FrameType | None) -> str:
    while frame:
        for owner, prefixes in OWNERS.items():
            if frame.f_globals.get("__name__", "").startswith(prefixes):
                return owner
        frame = frame.f_back
    return "work"


class Sampler(Callback):
    """Samples for some seconds, from the iteration after the first update, and then ends the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._budget, self._last = collections.defaultdict[str, float](float), seconds, 0.0

    def _sample(self, _: int, frame: FrameType | None) -> None:
        before, self._last = self._last, time.perf_counter()
        self.seconds[owner_of(frame)] += self._last - before  # a signal waits for a native call to end

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if not self._last and trainer.datamodule.env_steps > getattr(trainer.datamodule, "warmup_steps", 0):
            self._last = time.perf_counter()
            signal.signal(signal.SIGALRM, self._sample)
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        if sum(self.seconds.values()) >= self._budget:
            trainer.should_stop = True
            signal.setitimer(signal.ITIMER_REAL, 0)

    def on_train_end(self, *_: Any) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)  # before Lightning restores the default, fatal, handler


def measure(preset: str, seconds: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = config_from(["--config", preset, "--run.dir", folder, "--run.threads", "1"])
        run, sampler = Run(config), Sampler(seconds)
        run.trainer.callbacks.append(sampler)  # type: ignore[attr-defined]
        run.train()
    total = sum(sampler.seconds.values())
    shares = {owner: sampler.seconds[owner] / total for owner in OWNERS if owner != "work"}
    parts = ", ".join(f"{owner} {share:.1%}" for owner, share in shares.items())
    print(f"{preset}: {sum(shares.values()):.1%} of {total:.0f} s ({parts})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=PRESETS)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    keep_freed_memory()
    prepare_console()
    for each in options.presets:
        measure(each, options.seconds)
