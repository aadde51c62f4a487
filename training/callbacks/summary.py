"""The results of a finished run."""

import json
import math
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.common.io.files import write_text
from rollforge.common.migrations.formats import current_version
from rollforge.datamodules.episodes import EVAL_INFO
from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.folder import RunFolder
from rollforge.training.callbacks.metrics import MetricsLog
from rollforge.training.versions import commit, versions


@runtime_checkable
class Reports(Protocol):
    """An algorithm or a callback with results of its own."""

    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        """Write files to the finished run's folder, and return entries for `summary.json`."""


def write_summary(folder: Path, results: dict[str, Any], device: torch.device) -> None:
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in results.items()}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    summary = {
        "format": current_version("run folder"),
        **{k: v for k, v in finite.items() if not k.startswith(EVAL_INFO)},
        "eval_info": {k.removeprefix(EVAL_INFO): v for k, v in finite.items() if k.startswith(EVAL_INFO)},
        "device": name,
        "commit": commit(),
        "versions": versions(),
    }
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")


class Summary(Callback):
    """Sums a run up at its end. `summary.json` marks a finished run, so it is absent while one goes on."""

    def __init__(self, folder: RunFolder, evaluation: Evaluation, metrics: MetricsLog) -> None:
        self._folder = folder
        self._evaluation = evaluation
        self._metrics = metrics
        self.results: dict[str, Any] = {}

    def _remove(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            (self._folder.path / "summary.json").unlink(missing_ok=True)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._remove(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.results:  # the last save failed
            self._remove(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        env_steps, seconds = data_of(trainer).env_steps, self._metrics.wall_seconds
        latest, best = self._evaluation.latest, self._evaluation.best
        trained = {name: value for name, value in self._metrics.latest.items() if name == "episode_return"}
        self.results = {
            "env_steps": env_steps,
            **(latest if self._evaluation.episodes else {"eval_return": None, **trained}),
            "best_eval_return": best.get("eval_return"),
            "best_env_steps": best.get("env_steps"),
            "wall_seconds": seconds,
            "steps_per_second": env_steps / seconds,
            "ranks": trainer.world_size,
        }
        if trainer.is_global_zero:
            for reporter in (pl_module, *algorithm_of(trainer).hooks(Reports)):
                if isinstance(reporter, Reports):
                    self.results |= reporter.report(trainer, self._folder.path)
            write_task_report(self._folder.path, self.results, data_of(trainer).spec)
            write_summary(self._folder.path, self.results, pl_module.device)
