"""A checkpoint's policy, ready to act. Nothing that only training needs is imported or built."""

import torch

from rollforge.common.errors import require
from rollforge.common.io.stored_file import header
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.hooks import PolicyCompanion
from rollforge.training.config.config import Config
from rollforge.training.config.stored import changed_settings
from rollforge.training.devices import choose_accelerator, choose_devices
from rollforge.training.memory import attach_for_acting


def restore_policy(config: Config) -> Algorithm:
    """Return the algorithm of `ckpt_path` with its weights, attached to its data module."""
    path, checkpoint = config.checkpoint_path, config.checkpoint
    require(path, f"{config.command} needs --ckpt_path, such as runs/a/checkpoints/best.ckpt")
    require(config.has_policy, f"{path} has no policy yet: its run is still in an earlier stage")
    list(changed_settings(config.stored["model"], config.resolved["model"], "model"))
    config.settle_threads()
    with config.active():
        model, data, callbacks, flags = parts = config.build()
        data.env_steps, model.total_steps = header(checkpoint)["env_steps"], config.run.total_steps
        attach_for_acting(parts, config.run.eval_episodes)
        model.require_same_spaces(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        lacks_gpu = flags["accelerator"] in ("cuda", "gpu") and not torch.cuda.is_available()
        accelerator = choose_accelerator("cpu" if lacks_gpu else flags["accelerator"])
        model.to(choose_devices(accelerator, 1 if lacks_gpu else flags["devices"])[0]).eval()
        for callback in callbacks:
            if isinstance(callback, PolicyCompanion):
                callback.attach(model, model.device)
                stored = checkpoint["callbacks"].get(callback.state_key)
                require(stored, f"{path} has no {callback.state_key}")
                callback.load_state_dict(stored)
        data.show_steps_to(model, *callbacks)
    return model
