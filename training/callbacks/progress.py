"""Progress in env steps: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.training.callbacks.metrics import MetricsLog

SECONDS_BETWEEN_LINES = 15.0


class EnvStepProgress(ProgressBar):
    def __init__(self, metrics: MetricsLog) -> None:
        super().__init__()
        self._metrics = metrics
        self._enabled = True
        self._bar: tqdm[Any] | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._total = algorithm_of(trainer).total_steps or 0
        self._printed = time.perf_counter()
        self._marks = [(self._printed, data_of(trainer).env_steps)]
        if self._enabled and sys.stdout.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(total=self._total, bar_format=layout, dynamic_ncols=True, file=sys.stdout)

    def _describe(self, env_steps: int) -> str:
        parts = [f"{env_steps:,}/{self._total:,} steps" if self._total else f"{env_steps:,} steps"]
        for label, name in (("return", "episode_return"), ("eval", "eval_return")):
            if name in self._metrics.latest:
                parts.append(f"{label} {self._metrics.latest[name]:,.1f}")
        (start, first), (end, last) = self._marks[0], self._marks[-1]
        if last > first:
            rate = (last - first) / (end - start)
            left = tqdm.format_interval(max(0, self._total - env_steps) / rate)
            parts += [f"{rate:,.0f} steps/s"] + [f"{left} left"] * (self._total > 0)
        return " | ".join(parts)

    def _show(self, env_steps: int, final: bool = False) -> None:
        now = time.perf_counter()
        if not self._enabled or (now - self._marks[-1][0] < 0.25 and not final):
            return
        self._marks = [
            *self._marks[-40:],
            (now, env_steps),
        ]  # a recent window, so start-up fades from the rate
        if self._bar is not None:
            self._bar.n = min(env_steps, self._total)
            self._bar.set_description_str(self._describe(env_steps))
        elif final or now - self._printed >= SECONDS_BETWEEN_LINES:
            self._printed = now
            print(self._describe(env_steps), flush=True)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._show(data_of(trainer).env_steps)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(data_of(trainer).env_steps, final=True)
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
