"""Progress in env steps: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import sys
import time
from collections import deque
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from rollforge.common.digits import significant
from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.training.callbacks.metrics import SHOWN_IN_BARS

SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_DRAWS = 0.25
_NOTEBOOK_COLUMNS = 110


def _in_notebook() -> bool:
    """Whether the output goes to a Jupyter cell, which is no terminal but redraws a line as one does."""
    return type(sys.stdout).__module__.startswith("ipykernel")


class EnvStepProgress(ProgressBar):
    """Estimates the time left from recent iterations.

    The estimate leaves out start-up: everything until the end of the first iteration that has gradient
    steps, which compiles them and follows any warm-up.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enabled = True
        self._bar: tqdm[Any] | None = None

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._total = algorithm_of(trainer).total_steps or 0
        self._shown_at = time.perf_counter()
        self._marks: deque[tuple[float, int]] = deque(maxlen=40)
        if self._enabled and (sys.stdout.isatty() or _in_notebook()):
            self._bar = tqdm(
                total=self._total,
                initial=min(data_of(trainer).env_steps, self._total),
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                ncols=_NOTEBOOK_COLUMNS,
                dynamic_ncols=not _in_notebook(),
                file=sys.stdout,
            )

    def _describe(self, trainer: Trainer) -> str:
        env_steps = data_of(trainer).env_steps
        shown = trainer.progress_bar_metrics
        parts = [f"{env_steps:,}/{self._total:,} steps" if self._total else f"{env_steps:,} steps"]
        parts += [f"{label} {significant(shown[label])}" for label in SHOWN_IN_BARS if label in shown]
        if len(self._marks) > 1:
            (start, first), (end, last) = self._marks[0], self._marks[-1]
            rate = (last - first) / (end - start)
            parts.append(f"{rate:,.0f} steps/s")
            if self._total:
                parts.append(f"{tqdm.format_interval(max(0, self._total - env_steps) / rate)} left")
        return " | ".join(parts)

    def _show(self, trainer: Trainer) -> None:
        self._shown_at = time.perf_counter()
        if self._bar is not None:
            self._bar.n = min(data_of(trainer).env_steps, self._total)
            self._bar.set_description_str(self._describe(trainer))
        elif self._enabled:
            print(self._describe(trainer), flush=True)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        now = time.perf_counter()
        is_spaced = not self._marks or now - self._marks[-1][0] >= _SECONDS_BETWEEN_DRAWS
        if algorithm_of(trainer).has_updated and is_spaced:
            self._marks.append((now, data_of(trainer).env_steps))
        if now - self._shown_at >= (SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_DRAWS):
            self._show(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer)
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
