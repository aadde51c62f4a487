"""The end of a run, for experiment trackers."""

import inspect

from lightning.pytorch import Callback, LightningModule, Trainer


class FinishTrackers(Callback):
    """Closes each logger's experiment. Lightning leaves W&B's open, and the next `fit` would write to it."""

    def __init__(self) -> None:
        self._started = False  # asking a logger for its experiment would start one

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = True

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._finish(trainer, exit_code=0)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._finish(trainer, exit_code=1)  # W&B would show the run as finished otherwise

    def _finish(self, trainer: Trainer, exit_code: int) -> None:
        for logger in trainer.loggers if self._started and trainer.is_global_zero else ():
            if finish := getattr(getattr(logger, "experiment", None), "finish", None):
                if "exit_code" in inspect.signature(finish).parameters:
                    finish(exit_code=exit_code)
                else:
                    finish()
