"""Keeping the record of the task in checkpoints, and dropping from a resume what has gone stale."""

from typing import Any, Protocol, runtime_checkable

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from rollforge.common.errors import log
from rollforge.common.io.stored_file import header
from rollforge.datamodules.protocols import HoldsReplay
from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.task_record import Differences, TaskRecord


@runtime_checkable
class KeepsExperience(Protocol):
    """An algorithm, a data module or a callback that relies on past steps, beyond what a replay holds."""

    def forget_experience(self) -> None:
        """Do without those steps. A resume calls this after loading, if the task has changed."""


class TaskKeeper(Callback):
    """Puts the record in each checkpoint, and keeps a resume from loading what another task gave."""

    record: TaskRecord

    def __init__(self) -> None:
        self.differences = Differences()

    def find_differences(self) -> None:
        """Hold today's task against that of the checkpoint which the run resumes."""
        self.record.require_same_controller()
        self.differences = self.record.differences()

    def outdates(self, holder: HoldsReplay) -> bool:
        """Whether a stored replay is stale. A holder of recorded data sets `outlives_task`."""
        return self.differences.outdate_experience and not getattr(holder, "outlives_task", False)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self.differences.names:
            return
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, Evaluation | EarlyStopping | ModelCheckpoint):
                checkpoint["callbacks"].pop(callback.state_key, None)
        data = data_of(trainer)
        stale = isinstance(data, HoldsReplay) and self.outdates(data)
        log.info(
            f"The task has changed ({', '.join(self.differences.names)}), so the run goes on without its "
            f"{'replay and its ' if stale else ''}best score. --run.same_task true would keep what it has."
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.differences.outdate_experience:
            algorithm_of(trainer).forget_reward_units()
            for owner in (pl_module, data_of(trainer), *algorithm_of(trainer).hooks(KeepsExperience)):
                if isinstance(owner, KeepsExperience):
                    owner.forget_experience()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        header(checkpoint)["task"] = self.record.state_dict()
