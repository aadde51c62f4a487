"""The run folder: where it is, and who may write to it."""

import contextlib
import secrets
import time
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from lightning.pytorch import LightningModule

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import stored_file
from rollforge.common.io.metrics_file import read_metrics
from rollforge.common.launch import is_first_process
from rollforge.results.runs import CODE_FILE
from rollforge.training.config.config import Config

_LOCK = ".lock"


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
    remedy = (
        f"resume it with --ckpt_path {last} or --run.resume auto, or choose" if last.exists() else "choose"
    )
    used = folder.exists() and any(path.name != _LOCK for path in folder.iterdir())
    require(not used, f"{folder} is not empty, and nothing is ever overwritten: {remedy} another folder")


def _stopped_before_first_save(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir() if path.name[0] != "."} if folder.is_dir() else set()
    return (
        (folder / _LOCK).exists()
        and names <= {"config.yaml", CODE_FILE, "metrics.csv", "tensorboard", "checkpoints"}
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
    task = env_id.rpartition(":")[2].replace("/", "-") or "recording"
    name = f"{type(model).__name__}-{task}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return Path("runs", name.lower())


def require_readable(path: Path, checkpoint: dict[str, Any]) -> None:
    """Refuse a damaged file now, while nothing has changed and no other rank would be left waiting."""
    if not is_first_process():
        return
    if home := folder_of(path):
        read_metrics(home / "metrics.csv")
    for shard in map(path.with_name, checkpoint.get("replay_shards", [])):
        if shard.exists():  # without one, its rank fills a new replay
            stored_file.verify(shard, "replay shard")
