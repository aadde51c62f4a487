"""The Trainer of a run: the user's flags, with our strategy and checkpoint format."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar, StochasticWeightAveraging
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import SingleDeviceStrategy

from rollforge.common.errors import RollforgeError, require
from rollforge.common.launch import settle_rank
from rollforge.common.lightning_internals import set_logging_rank
from rollforge.modules.core.algorithm import require_supported_precision
from rollforge.training.config.config import Parts
from rollforge.training.config.stored import as_list
from rollforge.training.devices import choose_accelerator, choose_devices, choose_launcher
from rollforge.training.plugins.checkpoint_io import AtomicCheckpointIO
from rollforge.training.plugins.strategy import FlatAllReduceStrategy

_REFUSED = {
    "set run.total_steps: a run is one endless epoch": (
        "max_epochs", "min_epochs", "limit_train_batches", "overfit_batches", "fast_dev_run",
        "reload_dataloaders_every_n_epochs",
    ),
    "set run.eval_every and run.eval_episodes": (
        "val_check_interval", "check_val_every_n_epoch", "limit_val_batches", "limit_test_batches",
        "limit_predict_batches", "num_sanity_val_steps",
    ),
    "set model.max_grad_norm": ("gradient_clip_val", "gradient_clip_algorithm"),
    "set model.batch_size": ("accumulate_grad_batches",),
    "set run.log_every": ("log_every_n_steps",),
    "set run.dir": ("default_root_dir",),
    "set run.checkpoint_every": ("enable_checkpointing",),
    "set run.total_steps": ("min_steps",),
    "the ranks average BatchNorm's statistics after each iteration": ("sync_batchnorm",),
    "each rank has envs of its own": ("use_distributed_sampler",),
    "acting always runs without gradients": ("inference_mode",),
    "config.yaml has the settings": ("enable_autolog_hparams",),
    "checkpoints are kept in the run folder": ("model_registry",),
    "a run needs its logs and checkpoints": ("barebones",),
}  # fmt: skip


class Additions(NamedTuple):
    """What a run adds to the user's flags."""

    folder: Path
    callbacks: list[Callback]
    """They come after the user's."""
    loggers: list[Logger]
    """They come before the user's."""
    has_stages: bool


def _require_applicable(flags: dict[str, Any], callbacks: list[Callback]) -> None:
    defaults = inspect.signature(Trainer).parameters
    for remedy, names in _REFUSED.items():
        for name in names:
            require(flags[name] == defaults[name].default, f"trainer.{name} does not apply: {remedy}")
    require(
        flags["strategy"] in ("auto", "ddp"),
        f"trainer.strategy {flags['strategy']} is not supported: leave it out, and set trainer.devices",
    )
    require_supported_precision(flags["precision"])  # before Lightning swaps one for another
    for callback in callbacks:
        require(
            isinstance(callback, ModelCheckpoint) or not isinstance(callback, Checkpoint),
            f"{callback.state_key} does not apply: use ModelCheckpoint, or set run.keep_every",
        )
        require(
            not isinstance(callback, StochasticWeightAveraging),
            "StochasticWeightAveraging does not apply, since a run has no epochs: use EMAWeightAveraging",
        )


def _placement(flags: dict[str, Any], has_stages: bool, lent: torch.device | None) -> dict[str, Any]:
    """Return the Trainer's arguments that say where the ranks run."""
    accelerator, plugins = choose_accelerator(flags["accelerator"]), as_list(flags["plugins"])
    devices = choose_devices(accelerator, flags["devices"])
    if lent and lent.type == devices[0].type:
        devices = [lent]
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        plugins = plugins + as_list(choose_launcher(len(devices), flags["num_nodes"]))
    alone = len(devices) * flags["num_nodes"] == 1
    return {
        # Lightning autocasts on the CPU only if that is given by its name.
        "accelerator": "cpu" if type(accelerator) is CPUAccelerator else accelerator,
        "strategy": SingleDeviceStrategy(devices[0]) if alone else FlatAllReduceStrategy(has_stages),
        "plugins": [AtomicCheckpointIO(), *plugins],
    }


def make_trainer(parts: Parts, ours: Additions, lent: torch.device | None = None) -> Trainer:
    """Check the user's flags, and add ours. A stage's run is `lent` the device of the run that it serves."""
    flags, callbacks = parts.trainer, ours.callbacks
    _require_applicable(flags, parts.callbacks)
    if flags["enable_progress_bar"] is False or any(isinstance(x, ProgressBar) for x in parts.callbacks):
        callbacks = [callback for callback in callbacks if not isinstance(callback, ProgressBar)]
    own: dict[str, Any] = {
        "callbacks": parts.callbacks + callbacks,
        "logger": ours.loggers + as_list(flags["logger"]),
        "default_root_dir": ours.folder,  # under SLURM, Lightning resumes from any hpc_ckpt_*.ckpt in it
        "max_epochs": -1,
        "enable_model_summary": bool(flags["enable_model_summary"]),
        "enable_autolog_hparams": False,
    }
    try:
        trainer = parts.instantiate_trainer(**flags | own | _placement(flags, ours.has_stages, lent))
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise RollforgeError(f"the trainer's settings are invalid: {' '.join(str(error).split())}") from error
    set_logging_rank(trainer.global_rank)
    settle_rank(trainer.global_rank)
    return trainer
