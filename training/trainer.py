"""The Trainer of a run: the user's flags, with our strategy and checkpoint format."""

from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger

from rollforge.common.errors import RollforgeError, require
from rollforge.modules.core.algorithm import require_supported_precision
from rollforge.training.config.parser import RollforgeCLI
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
    "there is no batch normalisation to synchronise": ("sync_batchnorm",),
    "each rank has envs of its own": ("use_distributed_sampler",),
    "acting always runs without gradients": ("inference_mode",),
    "config.yaml has the settings": ("enable_autolog_hparams",),
    "checkpoints are kept in the run folder": ("model_registry",),
    "a run needs its logs and checkpoints": ("barebones",),
}  # fmt: skip


def as_list(value: Any) -> list[Any]:
    return [] if value is None or isinstance(value, bool) else value if isinstance(value, list) else [value]


def accelerator_of(cli: RollforgeCLI) -> Any:
    """Resolve `auto` to CUDA or the CPU. Apple's GPUs lack the float64 of our running statistics."""
    chosen = cli.config_init.trainer.accelerator
    return ("cuda" if torch.cuda.is_available() else "cpu") if chosen == "auto" else chosen


def _has_several_ranks(flags: Any, accelerator: Any) -> bool:
    devices = str(flags.devices).strip("[]").replace(" ", "")
    if devices in ("auto", "-1"):
        return bool(flags.num_nodes > 1 or (accelerator != "cpu" and torch.cuda.device_count() > 1))
    listed = isinstance(flags.devices, list) or "," in devices
    return bool(flags.num_nodes > 1 or ("," in devices.rstrip(",") if listed else devices != "1"))


def make_trainer(cli: RollforgeCLI, callbacks: list[Callback], loggers: list[Logger]) -> Trainer:
    """Our callbacks come after the user's, and our loggers before."""
    flags, accelerator = cli.config_init.trainer, accelerator_of(cli)
    for remedy, names in _REFUSED.items():
        for name in names:
            require(
                flags[name] == cli.parser.get_default(f"trainer.{name}"),
                f"trainer.{name} does not apply: {remedy}",
            )
    require(
        flags.strategy in ("auto", "ddp"),
        f"trainer.strategy {flags.strategy} is not supported: leave it out, and set trainer.devices",
    )
    require_supported_precision(flags.precision)  # before Lightning swaps one for another
    own = as_list(flags.callbacks)
    for callback in own:
        require(
            not isinstance(callback, Checkpoint), f"{callback.state_key} does not apply: set run.keep_every"
        )
    if flags.enable_progress_bar is False or any(isinstance(callback, ProgressBar) for callback in own):
        callbacks = [callback for callback in callbacks if not isinstance(callback, ProgressBar)]
    try:
        return cli.instantiate_trainer(
            accelerator=accelerator,
            strategy=FlatAllReduceStrategy() if _has_several_ranks(flags, accelerator) else "auto",
            callbacks=own + callbacks,
            logger=loggers + as_list(flags.logger),
            plugins=[AtomicCheckpointIO(), *as_list(flags.plugins)],
            max_epochs=-1,
            enable_model_summary=bool(flags.enable_model_summary),
            enable_autolog_hparams=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise RollforgeError(f"the trainer's settings are invalid: {error}") from error
