"""TensorBoard events, which a resume rewinds to its checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger


class TensorBoardEvents(TensorBoardLogger):
    """Lightning's logger, kept from writing until the first metrics: a refused run leaves no trace."""

    def __init__(self, folder: Path, resumed_at: int | None = None) -> None:
        purge_step = None if resumed_at is None else resumed_at + 1
        super().__init__(
            folder, name="tensorboard", version="", default_hp_metric=False, purge_step=purge_step
        )
        self._started = False

    @property
    def experiment(self) -> Any:
        return super().experiment if self._started else None

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._started = True
        super().log_metrics(metrics, step)

    def log_summary(self, summary: Any, step: int) -> None:
        self._started = True
        self.experiment.file_writer.add_summary(summary, step)

    def save(self) -> None:
        """Lightning's writes the hyper-parameters here. `config.yaml` has them."""
