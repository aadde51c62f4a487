"""The commands, from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollforge.common.errors import require
from rollforge.training.config.config import Config
from rollforge.training.console import prepare_console
from rollforge.training.policy import restore_policy
from rollforge.training.run import Run
from rollforge.training.trained_policy import TrainedPolicy


def fit(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Path:
    """Train as the `fit` command does, and return the run folder.

    Args:
        config: A config's path, or a preset's name. A resume needs none.
        overrides: Values by flag name, such as {"run.total_steps": 1e5} or {"ckpt_path": path}. A value
            may be a Python object: an env factory as `data.env_id`, callbacks, a logger, or anything that
            the model takes. No file can hold those, so a resume needs them again.
    """
    prepare_console()
    settings = ({} if config is None else {"config": config}) | dict(overrides or {})
    return Run(Config(settings.items())).complete()


def checkpoint_in(path: str | Path) -> Path:
    """Return a checkpoint's path as it is, and for a run folder, its best checkpoint or else its last."""
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    places = [folder / name for name in ("best.ckpt", "last.ckpt") for folder in (path / "checkpoints", path)]
    found = [place for place in places if place.exists()]
    require(found, f"{path} is no run folder: it has no checkpoints/best.ckpt or checkpoints/last.ckpt")
    return found[0]


def load_policy(
    path: str | Path, trust: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> TrainedPolicy:
    """Load a checkpoint's policy, on the CPU. Its env must be installed.

    Args:
        path: The checkpoint, or a run folder. That stands for its best one, or without evaluation, its last.
        trust: Modules of your own that the checkpoint may name, and so have imported.
        overrides: As for `fit`. A run that was given an env factory or networks as objects needs them again.
    """
    settings = {**(overrides or {}), "ckpt_path": checkpoint_in(path)}
    settings |= {"run.trust": trust, "trainer.accelerator": "cpu"}
    algorithm = restore_policy(Config(settings.items(), "test"))
    algorithm.make_deterministic()
    return TrainedPolicy(algorithm)
