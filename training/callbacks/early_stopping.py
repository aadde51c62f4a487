"""Lightning's `EarlyStopping`, in a run that has no epochs."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from rollforge.common.errors import require
from rollforge.common.lightning_internals import check_early_stopping
from rollforge.modules.core.algorithm import data_of
from rollforge.training.callbacks.evaluation import Evaluation


class EarlyStoppingChecks(Callback):
    """Has it look after each evaluation, as it would after a validation."""

    def __init__(self, stopping: EarlyStopping, evaluation: Evaluation) -> None:
        require(evaluation.every, "EarlyStopping looks at each evaluation, so it needs run.eval_every")
        require(evaluation.episodes, "EarlyStopping looks at each evaluation, but run.eval_episodes is 0")
        self._stopping, self._evaluation = stopping, evaluation

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self._evaluation.latest.get("env_steps") == data_of(trainer).env_steps:
            monitor, logged = self._stopping.monitor, trainer.callback_metrics
            require(
                monitor in logged or not self._stopping.strict,
                f"EarlyStopping watches {monitor}, but only these are logged: {', '.join(sorted(logged))}",
            )
            check_early_stopping(self._stopping, trainer)
