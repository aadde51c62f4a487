"""The run folder: where it is, and its `config.yaml` and `summary.json`."""

import contextlib
import json
import math
import os
import platform
import secrets
import shutil
import subprocess
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import torch
from filelock import FileLock, Timeout
from lightning.pytorch import Callback, LightningModule, Trainer

import rollforge
from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io import stored_file, yaml_text
from rollforge.common.io.files import replacing, write_text
from rollforge.common.io.metrics_file import read_metrics
from rollforge.common.launch import is_first_process
from rollforge.common.migrations.formats import current_version
from rollforge.datamodules.evaluation import EVAL_INFO
from rollforge.datamodules.protocols import EnvStepHook
from rollforge.modules.core.algorithm import algorithm_of, data_of
from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.metrics import MetricsLog
from rollforge.training.config.config import Config, Parts
from rollforge.training.config.stored import as_list

_LOCK = ".lock"


@runtime_checkable
class Reports(Protocol):
    """A callback with results of its own."""

    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        """Write files to the finished run's folder, and return entries for `summary.json`."""


def folder_of(checkpoint: Path) -> Path | None:
    """Return the run folder that a checkpoint lies in, if it still does."""
    folder = checkpoint.parent.parent if checkpoint.parent.name else checkpoint.absolute().parent.parent
    return (
        folder
        if checkpoint.absolute().parent.name == "checkpoints" and (folder / "config.yaml").exists()
        else None
    )


def require_unused(folder: Path) -> None:
    require(not folder.exists() or folder.is_dir(), f"{folder} is a file, so it cannot be the output folder")
    last = folder / "checkpoints" / "last.ckpt"
    remedy = f"resume it with --ckpt_path {last}, or choose" if last.exists() else "choose"
    used = folder.exists() and any(path.name != _LOCK for path in folder.iterdir())
    require(not used, f"{folder} is not empty, and nothing is ever overwritten: {remedy} another folder")


def _stopped_before_first_save(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir() if path.name[0] != "."} if folder.is_dir() else set()
    return (
        (folder / _LOCK).exists()
        and names <= {"config.yaml", "metrics.csv", "tensorboard", "checkpoints"}
        and not any(row["env_steps"] for row in read_metrics(folder / "metrics.csv"))
    )


def lock_folder(folder: Path) -> contextlib.ExitStack:
    """Make a folder, and keep other runs out of it until the result is closed."""
    held = contextlib.ExitStack()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(folder / _LOCK, blocking=False))
    except Timeout as error:
        raise RollforgeError(f"another run is writing to {folder}") from error
    except OSError as error:
        raise RollforgeError(f"cannot write to {folder}: {error.strerror}") from error
    return held


def choose_folder(config: Config) -> tuple[Path | None, bool]:
    """Return the run's folder if the config decides it, and whether the run continues in it.

    Only `last.ckpt` continues in place: going on from an earlier one would discard later results.
    """
    asked = Path(config.run.dir).expanduser() if config.run.dir else None
    path = config.checkpoint_path
    home = folder_of(path) if path and path.name == "last.ckpt" else None
    if home and (asked is None or asked.resolve() == home.resolve()):
        return home, True
    if asked and config.run.resume == "auto" and _stopped_before_first_save(asked):
        return asked, True
    return asked, False


def new_folder(model: LightningModule, env_id: str) -> Path:
    task = env_id.rpartition(":")[2].replace("/", "-")
    name = f"{type(model).__name__}-{task}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return Path("runs", name.lower())


def versions() -> dict[str, str]:
    packages = ("torch", "lightning", "torchrl", "tensordict", "gymnasium", "mujoco", "numpy")
    ours = {"rollforge": rollforge.__version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in packages}


def _commit() -> str | None:
    root = Path(rollforge.__file__).parent
    if not (root / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None


def write_summary(folder: Path, results: dict[str, Any], device: torch.device) -> None:
    finite = {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in results.items()}
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    summary = {
        "format": current_version("run folder"),
        **{k: v for k, v in finite.items() if not k.startswith(EVAL_INFO)},
        "eval_info": {k.removeprefix(EVAL_INFO): v for k, v in finite.items() if k.startswith(EVAL_INFO)},
        "device": name,
        "commit": _commit(),
        "versions": versions(),
    }
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")


def _training_only(config: Config, parts: Parts) -> list[str]:
    """Return the callbacks' classes and the live objects that the policy acts without."""
    entries = as_list(config.resolved["trainer"]["callbacks"])
    names = [entry["class_path"] if isinstance(entry, dict) else entry for entry in entries]
    names += ["trainer.callbacks"] * (len(parts.callbacks) - len(entries))  # the live ones
    acting = {
        name for name, each in zip(names, parts.callbacks, strict=True) if isinstance(each, EnvStepHook)
    }
    return sorted({*names, *(key for key in config.live if key.startswith("trainer."))} - acting)


class RunFolder(Callback):
    """Opens the folder once all settings have been checked, and sums the run up at its end."""

    def __init__(self, config: Config, parts: Parts, evaluation: Evaluation, metrics: MetricsLog) -> None:
        path, self.in_place = choose_folder(config)
        self.path = path or new_folder(parts.model, parts.data.env_id)
        self._config, self._source = config.resolved, config.checkpoint_path if config.has_policy else None
        self._header = {
            "config": self._config,
            "versions": versions(),
            "code_folders": config.code_folders,
            "training_only": _training_only(config, parts),
        }
        self.has_entered_stage = False
        self._evaluation, self._metrics = evaluation, metrics
        self._lock: contextlib.ExitStack | None = None
        self.results: dict[str, Any] = {}

    def claim(self) -> None:
        """Make the folder, and keep other runs out of it until `release`."""
        if self._lock:
            return
        self._lock = lock_folder(self.path)
        if not self.in_place:
            require_unused(self.path)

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
        ranks = f" on each of {trainer.world_size} ranks" * (trainer.world_size > 1)
        log.info(
            f"{type(pl_module).__name__} on {data.num_envs} x {data.env_id}{ranks} "
            f"({data.collector.envs.backend}); {update} update on {pl_module.device.type}.\n"
            f"Run folder: {self.path}"
        )
        for line in data.explain_spaces():
            log.info(line)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._write_config()
            (self.path / "summary.json").unlink(missing_ok=True)  # it marks a finished run

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self.results and trainer.is_global_zero:  # the last save failed
            (self.path / "summary.json").unlink(missing_ok=True)

    def _take_over(self, checkpoint: Path) -> None:
        """Bring the earlier part's history along, and let the best score be that of our `best.ckpt`."""
        best, earlier_best = self.path / "checkpoints" / "best.ckpt", checkpoint.with_name("best.ckpt")
        if not self.in_place:
            home = folder_of(checkpoint)
            if home and (home / "metrics.csv").exists():
                _copy(home / "metrics.csv", self.path / "metrics.csv")
            if earlier_best.exists() and self._best_of(earlier_best) == self._evaluation.best:
                _copy(earlier_best, best)
        self._evaluation.best = self._best_of(best)

    def _best_of(self, path: Path) -> dict[str, float]:
        try:
            return dict(stored_file.load(path)["callbacks"][self._evaluation.state_key]["best"])
        except RollforgeError:  # missing or damaged: the next evaluation replaces it
            return {}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._note_config(trainer)
        stored_file.header(checkpoint).update(stage="policy", **self._header)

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
            for reporter in algorithm_of(trainer).hooks(Reports):
                self.results |= reporter.report(trainer, self.path)
            write_task_report(self.path, self.results, data_of(trainer).spec)
            write_summary(self.path, self.results, pl_module.device)


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as reader, replacing(target) as writer:
        shutil.copyfileobj(reader, writer)


def require_readable(path: Path, checkpoint: dict[str, Any]) -> None:
    """Refuse a damaged file now, while nothing has changed and no other rank would be left waiting."""
    if not is_first_process():
        return
    if home := folder_of(path):
        read_metrics(home / "metrics.csv")
    for shard in map(path.with_name, checkpoint.get("replay_shards", [])):
        if shard.exists():  # without one, its rank fills a new replay
            stored_file.verify(shard, "replay shard")
