"""Every use of a private Lightning name, so that an upgrade of Lightning has one file to check."""

import math
import sys
from datetime import timedelta

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.utilities import rank_zero_only


def count_step(trainer: Trainer) -> None:
    """Advance `global_step`. Lightning counts steps of the optimisers that it wraps, and ours run inside
    the compiled update."""
    progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
    progress.increment_ready()
    progress.increment_completed()


def set_logging_rank(rank: int) -> None:
    """Loggers write only on rank 0, which Lightning guesses from a job's variables when it is imported."""
    rank_zero_only.rank = rank  # type: ignore[attr-defined]


def set_epoch_length(trainer: Trainer, iterations_left: int | None) -> None:
    """Tell progress bars how long the run's one epoch is. None is endless.

    The stream of chunks has the largest integer as its length, since Lightning would prefetch without one.
    """
    loop = trainer.fit_loop
    if loop.max_batches == sys.maxsize:
        done = loop.epoch_loop.batch_progress.current.completed
        loop.max_batches = done + iterations_left if iterations_left else math.inf


def check_only_after_validation(stopping: EarlyStopping) -> None:
    """Keep the callback from also looking at the end of the run, where its metric may be stale."""
    stopping._check_on_train_epoch_end = False


def take_over_saving(saver: ModelCheckpoint) -> tuple[int, timedelta | None]:
    """Leave it to `save_now` when the callback saves. Return the intervals that it was given."""
    iterations = abs(saver._every_n_train_steps)
    saver._every_n_train_steps = -iterations  # this turns it off, and keeps the callback's `state_key` unique
    saver._save_on_train_epoch_end = False
    return iterations, saver._train_time_interval


def save_now(saver: ModelCheckpoint, trainer: Trainer) -> None:
    """Have the callback save, if the present metrics are among its best."""
    saver._defer_save_until_validation = True
    saver.on_validation_end(trainer, trainer.lightning_module)
