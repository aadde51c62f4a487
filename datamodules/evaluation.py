"""Scoring a policy on whole episodes."""

from typing import TYPE_CHECKING

import numpy as np
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import log
from rollforge.common.modes import eval_mode
from rollforge.common.seeds import seed_for
from rollforge.datamodules.collector import Collector, Episode, LearnedReward
from rollforge.datamodules.protocols import Policy
from rollforge.envs.backends.global_rng import seed_globals
from rollforge.envs.base import EnvSpec
from rollforge.envs.info import Numbers, means_per_step

if TYPE_CHECKING:
    from rollforge.datamodules.rollout import RolloutDataModule

EVAL_INFO = "eval_info/"
"""What the scores begin with that are means of numbers in the env's `info`."""


class Evaluator:
    """Keeps envs of its own for a data module, so that scoring a policy never changes training."""

    def __init__(self, data: "RolloutDataModule") -> None:
        self._data = data
        self._collector: Collector | None = None

    def score(self, policy: Policy, episodes: int, learned_reward: LearnedReward | None) -> dict[str, float]:
        data, seed = self._data, seed_for("evaluation")
        tasks = max(1, len(data.spec.tasks))
        if episodes % tasks:
            episodes += -episodes % tasks
            log.info(f"Evaluation plays {episodes} episodes, so that the {tasks} tasks have equal shares.")
        num_envs = max(1, min(episodes, data.num_eval_envs) // tasks) * tasks
        with eval_mode(policy), isolate_rng(include_cuda=False):  # envs may draw from the global generators
            if self._collector is None or self._collector.envs.num_envs != num_envs:
                self.close()
                envs = data.make_envs(num_envs, held_out=True)
                self._collector = Collector(envs, seed, data.step_hooks, False, learned_reward, data.spec)
            seed_globals(seed)
            self._collector.restart(seed)
            numbers: list[Numbers] = []
            played = play_episodes(self._collector, policy, episodes, data.max_episode_steps, numbers)
        scores = summarize_by_task(played, data.spec) if data.spec.tasks else summarize(played)
        trained = np.arange(num_envs) % tasks < data.spec.training_tasks
        means = means_per_step([{key: values[trained] for key, values in step.items()} for step in numbers])
        return scores | {f"{EVAL_INFO}{key}": mean for key, (mean, _) in means.items()}

    def close(self) -> None:
        if self._collector:
            self._collector.envs.close()
        self._collector = None


def play_episodes(
    collector: Collector, policy: Policy, count: int, max_steps: int, numbers: list[Numbers] | None = None
) -> list[Episode]:
    """Play `count` episodes without exploring, from a collector that has just been restarted.

    Each env owes an equal share: taking the first to finish would favour short episodes. An
    episode that reaches `max_steps` is scored as it stands, and is its env's last. Each step's
    `info` is added to `numbers`, with NaN for the envs that have played their share.
    """
    num_envs = collector.envs.num_envs
    owed = np.bincount(np.arange(count) % num_envs, minlength=num_envs)
    episodes: list[Episode] = []
    cut = 0
    while owed.any():
        ended = collector.step(policy, explore=False)[1]
        if numbers is not None:
            numbers.append({key: np.where(owed, values, np.nan) for key, values in collector.numbers.items()})
        for episode in ended:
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
