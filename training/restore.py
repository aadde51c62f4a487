"""A checkpoint's policy, ready to act."""

from collections.abc import Sequence

import torch

from rollforge.common.errors import require
from rollforge.common.stored_file import header
from rollforge.modules.callbacks.curiosity import Curiosity
from rollforge.training.config.parser import RollforgeCLI
from rollforge.training.config.stored import changed_settings
from rollforge.training.trainer import accelerator_of, as_list


def restore_policy(command: str, arguments: Sequence[str]) -> RollforgeCLI:
    """Parse a command whose `model` is to hold the weights of `--ckpt_path`."""
    cli = RollforgeCLI(command, arguments)
    require(cli.checkpoint_path, f"{command} needs --ckpt_path, such as runs/a/checkpoints/best.ckpt")
    require(cli.has_policy, f"{cli.checkpoint_path} has no policy yet: its run is still in an earlier stage")
    list(changed_settings(cli.stored_config["model"], cli.resolved["model"], "model"))
    cli.use_threads()
    cli.datamodule.env_steps = header(cli.checkpoint)["env_steps"]
    cli.model.total_steps = cli.run.total_steps
    cli.model.attach(cli.datamodule, training=False)
    cli.model.require_same_spaces(cli.checkpoint)
    cli.model.load_state_dict(cli.checkpoint["state_dict"])
    accelerator = accelerator_of(cli)
    require(
        accelerator in ("cpu", "cuda", "gpu"),
        f"trainer.accelerator must be cpu or cuda, but is {accelerator}",
    )
    cli.model.to("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu").eval()
    callbacks = as_list(cli.config_init.trainer.callbacks)
    for callback in callbacks:
        if isinstance(callback, Curiosity):  # its bonus is an input of the policy
            callback.attach(cli.model, cli.model.device)
            stored = cli.checkpoint["callbacks"].get(callback.state_key)
            require(stored, f"{cli.checkpoint_path} has no {callback.state_key}")
            callback.load_state_dict(stored)
    cli.datamodule.show_steps_to(cli.model, *callbacks)
    return cli
