"""Scoring a policy on whole episodes."""

import numpy as np

from rollforge.common.errors import log
from rollforge.datamodules.collector import Collector, Episode
from rollforge.datamodules.protocols import Policy
from rollforge.envs.base import EnvSpec


def play_episodes(collector: Collector, policy: Policy, count: int, max_steps: int) -> list[Episode]:
    """Play `count` episodes without exploring, from a collector that has just been restarted.

    Each env owes an equal share: taking the first to finish would favour short episodes. An
    episode that reaches `max_steps` is scored as it stands, and is its env's last.
    """
    num_envs = collector.envs.num_envs
    owed = np.bincount(np.arange(count) % num_envs, minlength=num_envs)
    episodes: list[Episode] = []
    cut = 0
    while owed.any():
        for episode in collector.step(policy, explore=False)[1]:
            env = int(episode["env"])
            if owed[env]:
                owed[env] -= 1
                episodes.append(episode)
        for env in ((collector.running["length"] >= max_steps) & (owed > 0)).nonzero()[0].tolist():
            owed[env] = 0
            cut += 1
            episodes.append({"env": env} | {name: values[env] for name, values in collector.running.items()})
    if cut:
        log.info(
            f"{cut} evaluation episodes were cut at {max_steps:,} steps. "
            "To set a time limit, put max_episode_steps in data.env_kwargs."
        )
    return episodes


def summarize(episodes: list[Episode]) -> dict[str, float]:
    """Return the mean of each figure, as `eval_<name>`."""
    names = dict.fromkeys(name for episode in episodes for name in episode if name != "env")
    scores = {f"eval_{name}": np.mean([e[name] for e in episodes if name in e]) for name in names}
    scores["eval_return_std"] = np.std([episode["return"] for episode in episodes])
    return {name: float(value) for name, value in scores.items()}


def summarize_by_task(episodes: list[Episode], spec: EnvSpec) -> dict[str, float]:
    """Return the training tasks' scores, the held-out ones' apart, and each task's success.

    Env `i` must have played task `i` modulo their number.
    """
    played: list[list[Episode]] = [[] for _ in spec.tasks]
    for episode in episodes:
        played[int(episode["env"]) % len(played)].append(episode)
    scores = summarize([each for task in played[: spec.training_tasks] for each in task])
    if spec.held_out_tasks:
        held_out = summarize([each for task in played[spec.training_tasks :] for each in task])
        scores |= {f"{name}_held_out": held_out[name] for name in ("eval_return", "eval_success")}
    for name, own in zip(spec.tasks, played, strict=True):
        scores[f"eval_success/{name}"] = summarize(own)["eval_success"]
    return scores
