"""The run's side of the `Stage` protocol: what it lets a stage see and do."""

import copy
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from rollforge.common.errors import Stopped, log
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.callbacks.folder import RunFolder
from rollforge.training.config.config import Config
from rollforge.training.config.parser import Sections, Setting
from rollforge.training.config.stored import as_list
from rollforge.training.policy import restore_policy

_SHARED_OBJECTS = ("model.", "data.", "trainer.accelerator")
"""The live objects that a side run may use too. Callbacks and loggers have state, so it gets none."""


class StagedRun(Protocol):
    """What stages need of a `Run`, which imports this module."""

    config: Config
    model: Algorithm
    data: RolloutDataModule
    callbacks: list[Callback]
    folder: RunFolder
    resumed_at: int | None

    @property
    def finished(self) -> bool: ...

    def beside(self, config: Config) -> "StagedRun": ...

    def train(self) -> None: ...


def _load_policy(checkpoint: Path, parent: Config) -> Algorithm:
    settings = [("ckpt_path", checkpoint), ("trainer.accelerator", "cpu")]
    return restore_policy(Config(settings, "collect", parent=parent))


class Host:
    """See `modules.core.stages.StageHost`. `owner` is the object that offered the stage."""

    def __init__(self, run: StagedRun, owner: object) -> None:
        self._run = run
        self._config = run.config
        self.folder = run.folder.path
        self.data = run.data
        self.takes_weights = bool(run.config.run.init_from)
        entries = as_list(run.config.resolved["trainer"]["callbacks"])
        configured = list(zip(entries, run.callbacks, strict=False))
        self._shared_entries = [  # a stage's checkpoints must not compete for a ModelCheckpoint's folder
            entry for entry, each in configured if each is not owner and not isinstance(each, ModelCheckpoint)
        ]
        self._entry = next((entry for entry, callback in configured if callback is owner), None)
        """The owner's part of `trainer.callbacks`, if it has one."""

    def config(self) -> Sections:
        resolved = self._config.resolved
        shared = [key for key in self._config.live if key.startswith(_SHARED_OBJECTS)]
        own = {
            "trainer": resolved["trainer"] | {"callbacks": self._shared_entries},
            "run": resolved["run"] | {"live_objects": shared},
        }
        return copy.deepcopy(resolved | own)

    def changes(self) -> list[str]:
        entry, stored = self._entry or {}, as_list(self._config.stored.get("trainer", {}).get("callbacks"))
        before: Sections = next(
            (each for each in stored if each.get("class_path") == entry.get("class_path")), {}
        )
        now = entry.get("init_args", {})
        return [name for name, value in before.get("init_args", {}).items() if now.get(name) != value]

    def enter(self, name: str) -> None:
        self._run.folder.enter_stage(name)
        log.info(f"== Stage: {name}")

    def side_run(self, name: str, config: Mapping[str, Any], overlay: Mapping[str, Any] | None) -> "SideRun":
        last = self.folder / name / "checkpoints" / "last.ckpt"
        settings: list[Setting] = [("ckpt_path", last)]
        if not last.exists():
            resolved = self._config.resolved
            inherited = {
                "seed_everything": resolved["seed_everything"],
                "trainer": {key: resolved["trainer"][key] for key in ("accelerator", "enable_progress_bar")},
                "run": {
                    "threads": self._config.run.threads,
                    "live_objects": [key for key in self._config.live if key == "trainer.accelerator"],
                },
            }
            settings = [("config", dict(layer)) for layer in (inherited, config, overlay) if layer]
            settings += [("run.dir", self.folder / name), ("trainer.devices", 1), ("trainer.num_nodes", 1)]
        return SideRun(self, name, self._run.beside(Config(settings, parent=self._config)))

    def load_policy(self, checkpoint: Path) -> Algorithm:
        return _load_policy(checkpoint, self._config)

    def trainer(self, name: str) -> Trainer:
        shows_bar = self._config.resolved["trainer"]["enable_progress_bar"] is not False
        return Trainer(
            accelerator="cpu",
            devices=1,
            plugins=[LightningEnvironment()],
            default_root_dir=self.folder / name,
            max_epochs=1,
            logger=CSVLogger(self.folder, name="", version=name),
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_autolog_hparams=False,
            enable_progress_bar=shows_bar and sys.stdout.isatty(),
            log_every_n_steps=1,
        )


class SideRun:
    """See `modules.core.stages.SideRun`."""

    def __init__(self, host: Host, name: str, run: StagedRun) -> None:
        self._host = host
        self._name = name
        self.run = run
        self.model = run.model
        self.data = run.data

    def train(self) -> None:
        self._host.enter(self._name)
        if self.run.resumed_at is None and not self.run.folder.in_place:
            shutil.rmtree(self.run.folder.path, ignore_errors=True)  # cut short before its first checkpoint
        try:
            if not self.run.finished:
                self.run.train()
        except Stopped as stop:  # the user resumes the whole run, and not this part
            raise Stopped(stop.number, self._host.folder / "checkpoints" / "last.ckpt") from None

    def load_policy(self, checkpoint: Path) -> Algorithm:
        return _load_policy(checkpoint, self.run.config)
