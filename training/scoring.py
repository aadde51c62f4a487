"""The scores of a checkpoint's policy."""

import contextlib
import dataclasses
import re
import time
from collections.abc import Iterator
from pathlib import Path

from rollforge.common.errors import require
from rollforge.common.io.stored_file import header
from rollforge.common.seeds import seed_for, seeded
from rollforge.modules.core.algorithm import Algorithm
from rollforge.results.tasks import write_task_report
from rollforge.training.callbacks.summary import write_summary
from rollforge.training.callbacks.videos import film
from rollforge.training.config.config import Config
from rollforge.training.config.settings import RunSettings
from rollforge.training.config.stored import setting_at
from rollforge.training.plugins.loggers import TensorBoardEvents
from rollforge.training.policy import restore_policy
from rollforge.training.run_folder import new_folder, require_unused


def _was_saved_by_interval(config: Config) -> bool:
    """Whether no score had a part in keeping the checkpoint. Renaming its file does not change that."""
    name = header(config.checkpoint).get("saved_as") or Path(str(config.checkpoint_path)).name
    return bool(re.fullmatch(r"(last|step-\d+)\.ckpt", name))


def _require_effective_env_kwargs(config: Config) -> None:
    """Refuse a change to `env_kwargs` that the run's `eval_env_kwargs` would hide."""
    own, laid_over = (
        [setting_at(each, f"data.{name}") or {} for each in (config.stored, config.resolved)]
        for name in ("env_kwargs", "eval_env_kwargs")
    )
    for key, value in laid_over[1].items():
        is_hidden = own[0].get(key) != own[1].get(key) != value == laid_over[0].get(key)
        require(
            not is_hidden or isinstance(value, dict),
            f"this run is evaluated with a {key} of its own: set --data.eval_env_kwargs.{key}",
        )


@contextlib.contextmanager
def scoring(config: Config, model: Algorithm, episodes: int, seed: int | None) -> Iterator[None]:
    """Set a restored policy up for evaluation, and close its envs afterwards.

    Args:
        config: That from which the policy was restored.
        model: The policy.
        episodes: How many will be played.
        seed: Chooses episodes that no run has been evaluated on. None takes those of the run's evaluations.
    """
    data = model.data
    _require_effective_env_kwargs(config)
    with config.active(), contextlib.ExitStack() as stack:
        data.require_open_at_once(min(episodes, data.num_eval_envs), remedy="set --data.num_eval_envs 1")
        data.evaluator.settings = config.run.eval_settings()
        if seed is not None:
            used = setting_at(config.stored, "run.eval_episodes") or 0
            data.evaluator.settings = dataclasses.replace(data.evaluator.settings, used_episodes=used)
            with seeded(seed):
                fresh = seed_for("test")
            stack.enter_context(seeded(fresh))
        stack.callback(data.teardown, "test")
        yield


def score_policy(config: Config) -> None:
    """Print the scores. With `run.dir` or `run.videos`, also write them to a new folder."""
    model = restore_policy(config)
    data = model.data
    settings = config.run
    episodes = settings.eval_episodes or RunSettings.eval_episodes
    folder = Path(settings.dir).expanduser() if settings.dir else None
    folder = folder or (new_folder(model, data.env_id) if settings.videos else None)
    if folder:
        require_unused(folder)
    fresh = not _was_saved_by_interval(config)
    with scoring(config, model, episodes, config.resolved["seed_everything"] if fresh else None):
        started = time.perf_counter()
        scores = model.evaluate(episodes)
        seconds = time.perf_counter() - started
        data.evaluator.close()
        played = f"{episodes} fresh episodes" if fresh else f"{episodes} episodes"
        print(f"{data.env_id}, {played}, trained for {data.env_steps:,} env steps")
        width = max(20, *map(len, scores))
        for name, value in scores.items():
            print(f"{name:<{width}} {value:{'#.4g' if 0 < abs(value) < 0.1 else '.4f'}}")
        if folder and settings.videos:
            events = TensorBoardEvents(folder)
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
