"""The length of a run."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.modules.core.algorithm import algorithm_of, data_of


class Budget(Callback):
    """Stops after the first chunk that reaches `total_steps` env steps, which schedules span."""

    def __init__(self, total_steps: int) -> None:
        self.total_steps = total_steps

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        algorithm_of(trainer).total_steps = self.total_steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_batch_end(trainer)  # a resume may lack only its last evaluation and its summary

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if data_of(trainer).env_steps >= self.total_steps:
            trainer.should_stop = True
