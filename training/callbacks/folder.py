"""Opening the run folder, and what a resume brings into it."""

import contextlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io import stored_file, yaml_text
from rollforge.common.io.files import copy_file, write_text
from rollforge.datamodules.protocols import EnvStepHook
from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.results.runs import CODE_FILE
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.task import TaskKeeper
from rollforge.training.config.config import Config, Parts
from rollforge.training.config.stored import as_list
from rollforge.training.own_code import OwnCode
from rollforge.training.run_folder import (
    choose_folder,
    folder_of,
    lock_folder,
    new_folder,
    require_unused,
)
from rollforge.training.versions import versions


def _training_only(config: Config, parts: Parts) -> list[str]:
    """Return the callbacks' classes and the live objects that the policy acts without."""
    entries = as_list(config.resolved["trainer"]["callbacks"])
    names = [entry["class_path"] if isinstance(entry, dict) else entry for entry in entries]
    names += ["trainer.callbacks"] * (len(parts.callbacks) - len(entries))  # the live ones
    acting = {
        name for name, each in zip(names, parts.callbacks, strict=True) if isinstance(each, EnvStepHook)
    }
    return sorted({*names, *(key for key in config.live if key.startswith("trainer."))} - acting)


def _progress(checkpoint: dict[str, Any]) -> tuple[Any, Any]:
    ours = checkpoint.get("rollforge", {})
    return ours.get("stage"), ours.get("env_steps")


def _unused_name(folder: Path, stem: str) -> Path:
    stems = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for each in stems if not (path := folder / f"{each}.ckpt").exists())


class RunFolder(Callback):
    """Opens the folder once all settings have been checked, and puts the config in it and in checkpoints."""

    code: OwnCode

    def __init__(self, config: Config, parts: Parts, evaluation: Evaluation, task: TaskKeeper) -> None:
        path, self.in_place = choose_folder(config)
        self.path = path or new_folder(parts.model, parts.data.env_id)
        self._config = config.resolved
        self._source = config.checkpoint_path if config.has_policy else None
        self._header = {
            "config": self._config,
            "versions": versions(),
            "code_folders": config.code_folders,
            "training_only": _training_only(config, parts),
        }
        self.has_entered_stage = False
        self._evaluation = evaluation
        self._task = task
        self._lock: contextlib.ExitStack | None = None
        self._read = _progress(config.checkpoint)

    def claim(self) -> None:
        """Make the folder, and keep other runs out of it until `release`."""
        if self._lock:
            return
        self._lock = lock_folder(self.path)
        if not self.in_place:
            require_unused(self.path)
        elif not self._source and (last := self.path / "checkpoints" / "last.ckpt").exists():
            self._require_as_read(stored_file.load(last))

    def _require_as_read(self, checkpoint: dict[str, Any]) -> None:
        """The settings were read from a checkpoint before any lock, and Lightning reads it again."""
        require(
            _progress(checkpoint) == self._read,
            "another run went on from this checkpoint while this one was starting: give the command again",
        )

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._require_as_read(checkpoint)

    def enter_stage(self, stage: str) -> None:
        """Write a `last.ckpt` for a stage before the policy's. The stages keep their own state."""
        self.claim()
        self._write_config()
        self.has_entered_stage = True
        marker: dict[str, Any] = {}
        stored_file.header(marker).update(stage=stage, env_steps=0, **self._header)
        stored_file.save(marker, self.path / "checkpoints" / "last.ckpt")

    def _write_config(self) -> None:
        self._config["run"]["dir"] = os.fspath(self.path)
        write_text(self.path / "config.yaml", yaml_text.dump(self._config))
        self._write_code()

    def _write_code(self) -> None:
        """The digest leaves out variables that the run has changed, so it follows the checkpoints."""
        is_unknown = self.in_place and self.code.has_learned and not (self.path / CODE_FILE).exists()
        if not is_unknown:  # as the code of an earlier release's run is
            write_text(self.path / CODE_FILE, json.dumps(self.code.description(), indent=2) + "\n")

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def _note_config(self, trainer: Trainer) -> None:
        settings = self._config["model"].get("init_args", {})
        if "compile" in settings:
            settings["compile"] = algorithm_of(trainer).compiles

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_config(trainer)
        self.path = Path(trainer.strategy.broadcast(str(self.path)))
        if trainer.is_global_zero:
            self.claim()
            if not (self._source and self.in_place):  # else only once the whole checkpoint has been restored
                self._write_config()
            if self._source:
                self._take_over(self._source)
            else:  # trackers such as MLflow refuse to change a setting that they have
                for logger in trainer.loggers:
                    logger.log_hyperparams(self._config)
        self._evaluation.best = trainer.strategy.broadcast(self._evaluation.best)
        data, update = data_of(trainer), "compiled" if algorithm_of(trainer).updater.compiled else "eager"
        ranks = f" on each of {trainer.world_size} ranks" if trainer.world_size > 1 else ""
        log.info(
            f"{type(pl_module).__name__} on {data.describe_source()}{ranks}; "
            f"{update} update on {pl_module.device.type}.\n"
            f"Run folder: {self.path}"
        )
        for line in data.explain_spaces():
            log.info(line)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._write_config()
            if self.in_place and self._task.differences.names:
                self._set_aside(data_of(trainer).env_steps)

    def _set_aside(self, env_steps: int) -> None:
        """Keep the checkpoints of the earlier task under other names. A new `last.ckpt` follows at once."""
        kept = {"best.ckpt": f"best-until-{env_steps}", "last.ckpt": f"step-{env_steps}"}
        for old, stem in kept.items():
            if (path := self.path / "checkpoints" / old).exists():
                log.info(f"The earlier task's {old} is now {path.replace(_unused_name(path.parent, stem))}.")

    def _take_over(self, checkpoint: Path) -> None:
        """Bring the earlier part's history along, and let the best score be that of our `best.ckpt`."""
        best, earlier_best = self.path / "checkpoints" / "best.ckpt", checkpoint.with_name("best.ckpt")
        outdated = bool(self._task.differences.names)
        if not self.in_place:
            home = folder_of(checkpoint)
            if home and (home / "metrics.csv").exists():
                copy_file(home / "metrics.csv", self.path / "metrics.csv")
            if (
                not outdated
                and earlier_best.exists()
                and self._best_of(earlier_best) == self._evaluation.best
            ):
                copy_file(earlier_best, best)
        self._evaluation.best = {} if outdated else self._best_of(best)

    def _best_of(self, path: Path) -> dict[str, float]:
        try:
            return dict(stored_file.load(path)["callbacks"][self._evaluation.state_key]["best"])
        except RollforgeError:  # missing or damaged: the next evaluation replaces it
            return {}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._note_config(trainer)
        stored_file.header(checkpoint).update(stage="policy", code=self.code.state_dict(), **self._header)
        if trainer.is_global_zero and self._lock:
            self._write_code()
