"""The scores of a checkpoint's deterministic policy."""

import time
from pathlib import Path

from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.videos import film
from rollforge.training.config.config import Config
from rollforge.training.config.settings import RunSettings
from rollforge.training.plugins.tensorboard_logger import TensorBoardEvents
from rollforge.training.policy import restore_policy
from rollforge.training.run_folder import new_folder, require_unused, write_summary


def score_policy(config: Config) -> None:
    """Print the scores. With `run.dir` or `run.videos`, also write them to a new folder."""
    model, settings = restore_policy(config), config.run
    data, episodes = model.data, settings.eval_episodes or RunSettings.eval_episodes
    folder = Path(settings.dir).expanduser() if settings.dir else None
    folder = folder or (new_folder(model, data.env_id) if settings.videos else None)
    if folder:
        require_unused(folder)
    with config.active():
        data.require_open_at_once(min(episodes, data.num_eval_envs), remedy="set --data.num_eval_envs 1")
    started = time.perf_counter()
    try:
        with config.active():
            scores = model.evaluate(episodes)
    finally:
        data.teardown("test")
    seconds = time.perf_counter() - started
    print(f"{data.env_id}, {episodes} episodes, trained for {data.env_steps:,} env steps")
    width = max(20, *map(len, scores))
    for name, value in scores.items():
        print(f"{name:<{width}} {value:.4f}")
    if folder and settings.videos:
        events = TensorBoardEvents(folder)
        with config.active():
            if film(model, settings.videos, folder, events):
                print(f"Videos: {folder / 'videos'}")
        events.finalize("success")
    if folder:
        results = {
            "env_steps": data.env_steps,
            **scores,
            "eval_episodes": episodes,
            "wall_seconds": seconds,
            "steps_per_second": scores.get("eval_length", 1) * episodes / seconds,
            "checkpoint": str(config.checkpoint_path),
        }
        write_task_report(folder, scores, data.spec)
        write_summary(folder, results, model.device)
