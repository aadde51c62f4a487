"""The `test` command: score a checkpoint's deterministic policy."""

import time
from collections.abc import Sequence
from pathlib import Path

from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.videos import film
from rollforge.training.plugins.tensorboard_logger import TensorBoardEvents
from rollforge.training.restore import restore_policy
from rollforge.training.run_folder import new_folder, require_unused, write_summary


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
