"""A checkpoint's policy: restored to act, or as the start of a new run."""

from pathlib import Path

import torch
from torch import Tensor

from rollforge.common.errors import log, require
from rollforge.common.io import stored_file
from rollforge.common.io.stored_file import header
from rollforge.datamodules.dataset import RecallsSpaces
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.factories.base import Depth
from rollforge.envs.factories.spaces_only import NO_ENV
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.hooks import PolicyCompanion
from rollforge.training.config.config import Config
from rollforge.training.config.stored import changed_settings, setting_at, stored_config
from rollforge.training.devices import choose_accelerator, choose_devices
from rollforge.training.memory import attach_for_acting
from rollforge.training.task_record import TaskRecord


def trial_depth(data: RolloutDataModule, eval_episodes: int | None) -> Depth:
    """A run on one env and without evaluation may drive a real robot, so its trial takes no step."""
    return "reset" if data.training_envs <= 1 and eval_episodes == 0 else "step"


def restore_policy(config: Config, plays: bool = True) -> Algorithm:
    """Return the algorithm of `ckpt_path` with its weights, attached to its data module.

    Unless it `plays` in that module's envs, no env is reset or stepped.
    """
    path, checkpoint = config.checkpoint_path, config.checkpoint
    require(path, f"{config.command} needs --ckpt_path, such as runs/a/checkpoints/best.ckpt")
    require(config.has_policy, f"{path} has no policy yet: its run is still in an earlier stage")
    list(changed_settings(config.stored["model"], config.resolved["model"], "model"))
    config.settle_threads()
    with config.active():
        model, data, callbacks, flags, _ = parts = config.build()
        data.env_steps, model.total_steps = header(checkpoint)["env_steps"], config.run.total_steps
        data.trial = trial_depth(data, setting_at(config.stored, "run.eval_episodes")) if plays else "none"
        require(data.env_id or not plays, NO_ENV)
        if isinstance(data, RecallsSpaces):
            data.recall_spaces(checkpoint)
        attach_for_acting(parts, config.run.eval_episodes)
        record = TaskRecord(config, model)
        if plays:
            record.require_same_controller()
            if differences := record.env_differences():
                log.info(f"The env differs from that of training: {', '.join(differences)}.")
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
        if plays:
            model.compile_evaluation()
    return model


def start_from(path: Path, model: Algorithm, config: Config, task: TaskRecord) -> None:
    """Take the weights. A setting that only gives some of them their first value wins, or is refused."""
    checkpoint = stored_file.load(path)
    configs = stored_config(checkpoint, path), config.resolved

    def differs(name: str) -> bool:
        theirs, ours = (setting_at(each, f"model.{name}") for each in configs)
        return bool(theirs != ours) and name.partition(".")[0] in configs[0]["model"].get("init_args", {})

    own, kept = model.state_dict(), dict[str, Tensor]()
    for name, ending in model.initial_settings.items():
        flagged = f"model.{name}" in config.flagged
        require(
            ending or not (flagged and differs(name)),
            f"model.{name} does not apply with run.init_from, whose weights would replace what it sets",
        )
        weights = {key: own[key].clone() for key in own if ending and key.endswith(ending)}
        if weights and (flagged or differs(name)):
            log.info(f"model.{name} takes the place of the value in {path}.")
            kept |= weights
    others = [name for name in model.fixed_settings if differs(name) and name not in model.initial_settings]
    model.take_weights(checkpoint, str(path), others)
    model.load_state_dict(kept, strict=False)
    if task.against(checkpoint, configs[0]).differences().outdate_experience:
        model.forget_reward_units()
    if others and not model.warm_start:
        log.info(f"{path} has another {', '.join(others)}, so its weights may act differently here.")
