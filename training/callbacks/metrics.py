"""From the meter to Lightning's loggers, by env steps."""

import time
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.common.meter import Meter
from rollforge.modules.core.algorithm import data_of, is_due

SHOWN_IN_BARS = {"return": "episode_return", "eval": "eval_return"}
"""The metrics that progress bars show, by their labels."""


class MetricsLog(Callback):
    """Logs the means of all recorded metrics every `every` env steps, and after each evaluation."""

    def __init__(self, every: int) -> None:
        self.every = every
        self.latest: dict[str, float] = {}
        """The last value logged under each name."""
        self.row: dict[str, float] = {}
        """The last row that this process has logged."""
        self._earlier_seconds = 0.0
        self._started = time.perf_counter()

    @property
    def wall_seconds(self) -> float:
        """Time since training started, summed over resumes."""
        return self._earlier_seconds + time.perf_counter() - self._started

    def _means(self, meter: Meter) -> dict[str, float]:
        """Return a row. An env may report only its successes, so those are counted over all episodes."""
        row = meter.means()
        if "episode_length" in row and "episode_success" in row | self.latest:
            successes, _ = meter.totals.get("episode_success", (0.0, 0))
            row["episode_success"] = successes / meter.totals["episode_length"][1]
        return row

    def _flush(self, trainer: Trainer) -> None:
        data = data_of(trainer)
        row = self._means(data.meter.drain())
        if not row:
            return
        row |= {"env_steps": data.env_steps, "wall_seconds": self.wall_seconds}
        steps, seconds = (row[name] - self.latest.get(name, 0) for name in ("env_steps", "wall_seconds"))
        if steps:
            row["steps_per_second"] = steps / seconds
        self.latest |= row
        self.row = row
        for logger in trainer.loggers:
            logger.log_metrics(row, step=data.env_steps)
        trainer.callback_metrics.update({name: torch.tensor(float(value)) for name, value in row.items()})
        trainer.progress_bar_metrics.update(
            {label: self.latest[name] for label, name in SHOWN_IN_BARS.items() if name in self.latest}
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.perf_counter()
        if data_of(trainer).env_steps == 0:
            self._flush(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if is_due(trainer, self.every) or "eval_return" in data_of(trainer).meter.totals:
            self._flush(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._flush(trainer)

    def state_dict(self) -> dict[str, Any]:
        return {"wall_seconds": self.wall_seconds, "latest": self.latest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier_seconds = state_dict["wall_seconds"]
        self.latest = dict(state_dict["latest"])
