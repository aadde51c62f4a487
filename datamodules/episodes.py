"""Playing a number of whole episodes, and summing them up."""

import math
from dataclasses import dataclass

import numpy as np

from rollforge.common.errors import log
from rollforge.datamodules.collector import Collector, Episode
from rollforge.datamodules.protocols import Arrays, Policy
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.info import SUCCESS_KEYS, Numbers, means_per_step

EVAL_INFO = "eval_info/"
"""The prefix of scores that are means of numbers in the env's `info`."""


@dataclass
class EvaluationResult:
    """The episodes of one evaluation. Each list has one entry for each episode."""

    returns: list[float]
    lengths: list[int]
    cut: list[bool]
    """Whether the episode had not ended when it was stopped, so that it was not scored whole."""
    info: dict[str, float]
    """The mean per step of each number in the env's `info`."""
    scores: dict[str, float]
    """The means over the episodes, by their names in `metrics.csv`."""


def play_episodes(
    collector: Collector, policy: Policy, count: int, max_steps: int, seed: int, explore: bool = False
) -> tuple[list[Episode], list[Numbers]]:
    """Play `count` episodes, from a collector that has just been restarted with `seed`.

    Each env owes an equal share: taking the first to finish would favour short episodes. An episode that
    reaches `max_steps` is marked `cut`, and its env goes on after a restart.

    Returns:
        The episodes, and each step's `info`, with NaN for the envs that were not playing one of them.
    """
    num_envs = collector.envs.num_envs
    owed = np.bincount(np.arange(count) % num_envs, minlength=num_envs)
    playing = owed > 0
    episodes: list[Episode] = []
    numbers: list[Numbers] = []
    broken = np.zeros(num_envs, bool)
    while owed.any():
        if not playing.any():
            seed += num_envs
            collector.restart(seed)
            playing = owed > 0
            broken[:] = False
        row, ended = collector.step(policy, explore)
        numbers.append({key: np.where(playing, values, np.nan) for key, values in collector.info.items()})
        broken |= _not_finite(row, playing)
        for env in np.flatnonzero(playing & (collector.running["length"] >= max_steps)):
            so_far = {name: float(values[env]) for name, values in collector.running.items()}
            ended.append({"env": float(env), "cut": 1.0, **so_far})
        for episode in ended:
            index = int(episode["env"])
            if playing[index]:
                episodes.append((episode | {"return": math.nan}) if broken[index] else episode)
                owed[index] -= 1
                playing[index] = owed[index] > 0 and "cut" not in episode
                broken[index] = False
    return episodes, numbers


def _not_finite(row: Arrays, playing: Array) -> Array:
    """Return the playing envs whose observation or reward is NaN or infinite, and name the field."""
    found = np.zeros(len(playing), bool)
    for field in ("observation", "reward"):
        if row[field].dtype.kind == "f" and not np.isfinite(row[field]).all():
            faulty = playing & ~np.isfinite(row[field]).reshape(len(playing), -1).all(1)
            if faulty.any():
                log.warning(
                    f"An evaluation met a NaN or infinite {field}. "
                    "Its eval_return is NaN, and never counts as the best."
                )
            found |= faulty
    return found


def result_of(episodes: list[Episode], numbers: list[Numbers], spec: EnvSpec) -> EvaluationResult:
    """Sum an evaluation up. With several tasks, env `i` must have played task `i` modulo their number."""
    tasks = max(1, len(spec.tasks))

    def of_training_tasks(values: Array) -> Array:
        return np.asarray(values[np.arange(len(values)) % tasks < spec.training_tasks])

    means = means_per_step([{key: of_training_tasks(x) for key, x in step.items()} for step in numbers])
    info = {key: mean for key, (mean, _) in means.items()}
    # An env may set its flag only where it succeeds, so an episode without one counts as 0.
    flags = {name: 0.0 for name in ("success", "cut") if any(name in each for each in episodes)}
    if info.keys() & SUCCESS_KEYS:
        flags["success"] = 0.0
    episodes = [each | {name: each.get(name, 0.0) for name in flags} for each in episodes]
    scores = _summarize_by_task(episodes, spec) if spec.tasks else _summarize(episodes)
    return EvaluationResult(
        returns=[each["return"] for each in episodes],
        lengths=[int(each["length"]) for each in episodes],
        cut=[bool(each.get("cut")) for each in episodes],
        info=info,
        scores=scores | {f"{EVAL_INFO}{key}": mean for key, mean in info.items()},
    )


def _summarize(episodes: list[Episode]) -> dict[str, float]:
    """Return the mean of each figure, as `eval_<name>`."""
    names = dict.fromkeys(name for episode in episodes for name in episode if name != "env")
    scores = {f"eval_{name}": np.mean([e[name] for e in episodes if name in e]) for name in names}
    scores["eval_return_std"] = np.std([episode["return"] for episode in episodes])
    return {name: float(value) for name, value in scores.items()}


def _summarize_by_task(episodes: list[Episode], spec: EnvSpec) -> dict[str, float]:
    """Return the training tasks' scores, the held-out ones' apart, and each task's success."""
    played: list[list[Episode]] = [[] for _ in spec.tasks]
    for episode in episodes:
        played[int(episode["env"]) % len(played)].append(episode)
    scores = _summarize([each for task in played[: spec.training_tasks] for each in task])
    if spec.held_out_tasks:
        held_out = _summarize([each for task in played[spec.training_tasks :] for each in task])
        scores |= {f"{name}_held_out": held_out[name] for name in ("eval_return", "eval_success")}
    for name, own in zip(spec.tasks, played, strict=True):
        scores[f"eval_success/{name}"] = _summarize(own)["eval_success"]
    return scores
