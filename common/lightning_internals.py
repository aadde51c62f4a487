"""Every use of a private Lightning name, so that an upgrade of Lightning has one file to check."""

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EarlyStopping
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


def check_early_stopping(stopping: EarlyStopping, trainer: Trainer) -> None:
    """Have the callback look at its metric now, as it would after a validation."""
    stopping._run_early_stopping_check(trainer)
