"""What the callbacks share."""

from lightning.pytorch import Trainer

from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.schedules import crossed


def algorithm_of(trainer: Trainer) -> Algorithm:
    assert isinstance(trainer.lightning_module, Algorithm)
    return trainer.lightning_module


def data_of(trainer: Trainer) -> RolloutDataModule:
    data: RolloutDataModule = trainer.datamodule  # type: ignore[attr-defined]
    return data


def is_due(trainer: Trainer, interval: int | None) -> bool:
    """Whether the latest chunk passed a multiple of `interval` env steps."""
    data = data_of(trainer)
    return crossed(interval, data.steps_before_chunk, data.env_steps)
