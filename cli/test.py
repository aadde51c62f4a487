"""The `test` command: score a checkpoint's deterministic policy."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from rollforge.cli.parser import RollforgeCLI
from rollforge.cli.run_folder import new_folder, require_unused, write_summary
from rollforge.cli.stored_config import changed_settings
from rollforge.cli.trainer import accelerator_of, as_list
from rollforge.common.errors import require
from rollforge.common.stored_file import header
from rollforge.modules.callbacks.curiosity import Curiosity
from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.videos import film
from rollforge.training.plugins.tensorboard_logger import TensorBoardEvents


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
    cli.model.to("cuda" if accelerator != "cpu" and torch.cuda.is_available() else "cpu")
    callbacks = as_list(cli.config_init.trainer.callbacks)
    for callback in callbacks:
        if isinstance(callback, Curiosity):  # its bonus is an input of the policy
            callback.attach(cli.model, cli.model.device)
            stored = cli.checkpoint["callbacks"].get(callback.state_key)
            require(stored, f"{cli.checkpoint_path} has no {callback.state_key}")
            callback.load_state_dict(stored)
    cli.datamodule.show_steps_to(cli.model, *callbacks)
    return cli


def test(arguments: Sequence[str]) -> dict[str, float]:
    """Run the command, and return the scores."""
    cli = restore_policy("test", arguments)
    folder = Path(cli.run.dir).expanduser() if cli.run.dir else None
    folder = folder or (new_folder(cli) if cli.run.videos else None)
    if folder:
        require_unused(folder)
    started = time.perf_counter()
    try:
        scores = cli.model.evaluate(cli.run.eval_episodes)
    finally:
        cli.datamodule.teardown("test")
    seconds, env_steps = time.perf_counter() - started, cli.datamodule.env_steps
    print(f"{cli.datamodule.env_id}, {cli.run.eval_episodes} episodes, trained for {env_steps:,} env steps")
    for name, value in scores.items():
        print(f"{name:<20} {value:.4f}")
    if folder and cli.run.videos:
        events = TensorBoardEvents(folder)
        if film(cli.model, cli.run.videos, folder, events):
            print(f"Videos: {folder / 'videos'}")
        events.finalize("success")
    if folder:
        results = {
            "env_steps": env_steps,
            **scores,
            "eval_episodes": cli.run.eval_episodes,
            "wall_seconds": seconds,
            "steps_per_second": scores.get("eval_length", 1) * cli.run.eval_episodes / seconds,
            "checkpoint": str(cli.checkpoint_path),
        }
        write_task_report(folder, scores, cli.datamodule.spec)
        write_summary(folder, results, cli.model.device)
    return scores
