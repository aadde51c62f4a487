"""Lightning's `EarlyStopping` and `ModelCheckpoint`, in a run that has no epochs and no validation."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from rollforge.common.errors import log, require
from rollforge.common.lightning_internals import (
    check_only_after_validation,
    save_now,
    take_over_saving,
)
from rollforge.modules.core.algorithm import data_of
from rollforge.modules.core.schedules import crossed
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.metrics import MetricsLog

_LOGGED_LATE = ("episode_", "info/", "eval_info/", "eval_success")
"""These appear only once an episode has ended, or the env has reported them."""


class _Monitor(Callback):
    """Has a callback look at its metric when that has a new value, as it would after a validation."""

    def __init__(
        self, callback: EarlyStopping | ModelCheckpoint, evaluation: Evaluation, metrics: MetricsLog
    ) -> None:
        self._name = type(callback).__name__
        self._monitor = callback.monitor or ""
        self._evaluation = evaluation
        self._metrics = metrics
        require(
            evaluation.episodes or not self._monitor.startswith("eval_"),
            f"{self._name} watches {self._monitor}, but run.eval_episodes is 0",
        )

    def _has_evaluated(self, trainer: Trainer) -> bool:
        return self._evaluation.latest.get("env_steps") == data_of(trainer).env_steps

    def _has_logged(self, trainer: Trainer) -> bool:
        return self._metrics.row.get("env_steps") == data_of(trainer).env_steps

    def _is_new(self, trainer: Trainer) -> bool:
        """Whether the metric describes the present weights. One from `self.log` is taken with each row."""
        names = self._metrics.row if self._monitor in self._metrics.latest else trainer.callback_metrics
        return self._has_logged(trainer) and self._monitor in names

    def _require_known(self, trainer: Trainer) -> None:
        """Refuse a misspelt metric, as soon as it should have been logged."""
        logged = trainer.callback_metrics
        is_due = self._monitor.startswith("eval_") or any(name.startswith("loss") for name in logged)
        if is_due and self._has_evaluated(trainer) and not self._monitor.startswith(_LOGGED_LATE):
            names = ", ".join(sorted(logged))
            require(
                self._monitor in logged,
                f"{self._name} watches {self._monitor}, but only these are logged: {names}",
            )

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._monitor and self._monitor not in trainer.callback_metrics:
            log.warning(f"{self._name} had no effect, since {self._monitor} was never logged.")


class EarlyStoppingChecks(_Monitor):
    """Has `EarlyStopping` look after each evaluation, or without `eval_every`, at each row of the log."""

    def __init__(self, stopping: EarlyStopping, evaluation: Evaluation, metrics: MetricsLog) -> None:
        super().__init__(stopping, evaluation, metrics)
        require(
            evaluation.every or not self._monitor.startswith("eval_"),
            f"EarlyStopping watches {self._monitor}, so it needs run.eval_every",
        )
        self._stopping = stopping
        check_only_after_validation(stopping)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._stopping.strict:
            self._require_known(trainer)
        if self._evaluation.every and self._evaluation.episodes:
            looks = self._has_evaluated(trainer) and self._monitor in trainer.callback_metrics
        else:
            looks = self._is_new(trainer)
        if looks:
            self._stopping.on_validation_end(trainer, pl_module)


class ModelCheckpointSaves(_Monitor):
    """Has `ModelCheckpoint` look at each new, finite value of its metric, or without one at each evaluation.

    Given an interval of its own, it looks at the first such moment after each.
    """

    def __init__(
        self, saver: ModelCheckpoint, evaluation: Evaluation, metrics: MetricsLog, own: Path
    ) -> None:
        """`own` is the folder of the run's own checkpoints, which the saver must leave as they are."""
        super().__init__(saver, evaluation, metrics)
        require(
            (saver.every_n_epochs or 0) <= 1,
            "ModelCheckpoint's every_n_epochs does not apply, since a run has no epochs: "
            "set its every_n_train_steps, which counts iterations",
        )
        if saver.dirpath is None or Path(saver.dirpath).resolve() == own.resolve():
            require(
                saver.filename not in ("best", "last"),
                f"the run keeps a {saver.filename}.ckpt of its own: "
                "give ModelCheckpoint another filename or dirpath",
            )
            saver.save_last = False  # the run's own `last.ckpt` is there
        self._saver = saver
        self._iterations, self._interval = take_over_saving(saver)
        self._looked_at_iteration = 0
        self._looked_at_time = 0.0

    def _note_look(self, trainer: Trainer) -> None:
        self._looked_at_iteration = trainer.global_step
        self._looked_at_time = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_look(trainer)

    def _is_due(self, trainer: Trainer) -> bool:
        if self._interval is not None:
            passed = time.monotonic() - self._looked_at_time >= self._interval.total_seconds()
            return trainer.strategy.broadcast(passed)
        if self._iterations:
            return crossed(self._iterations, self._looked_at_iteration, trainer.global_step)
        return bool(self._monitor) or self._has_evaluated(trainer)

    def _look(self, trainer: Trainer) -> None:
        if self._monitor:
            self._require_known(trainer)
            if not (self._is_new(trainer) and math.isfinite(trainer.callback_metrics[self._monitor])):
                return
        if trainer.global_step > self._looked_at_iteration and self._is_due(trainer):
            self._note_look(trainer)
            save_now(self._saver, trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._look(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._look(trainer)
        super().on_train_end(trainer, pl_module)


def monitors(
    callbacks: list[Callback], evaluation: Evaluation, metrics: MetricsLog, own: Path
) -> list[Callback]:
    """Return what drives those of the user's callbacks that watch a metric. It must follow `metrics`."""
    stopping = [
        EarlyStoppingChecks(x, evaluation, metrics) for x in callbacks if isinstance(x, EarlyStopping)
    ]
    saving = [
        ModelCheckpointSaves(x, evaluation, metrics, own) for x in callbacks if isinstance(x, ModelCheckpoint)
    ]
    return [*stopping, *saving]
