"""Scoring a policy on envs of its own."""

import contextlib
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import log, require
from rollforge.common.modes import eval_mode
from rollforge.common.seeds import generator_for, seed_for
from rollforge.datamodules.collector import Collector, LearnedReward
from rollforge.datamodules.episodes import EvaluationResult, play_episodes, result_of
from rollforge.datamodules.protocols import EnvStepHook, Policy
from rollforge.datamodules.seed_trial import is_known_to_follow_seeds, takes_episodes_in_turn
from rollforge.envs.backends.global_rng import seed_globals
from rollforge.envs.base import EnvSpec, VectorEnv
from rollforge.envs.wrappers import Wrapper


@dataclass(frozen=True)
class EvalSettings:
    stochastic: bool = False
    """Whether actions are sampled."""
    max_steps: int = 100_000
    """Steps after which an episode is cut, in an env that has no time limit."""
    used_episodes: int = 0
    """How many episodes are passed over in an env that takes them in turn, where no seed gives others."""


@runtime_checkable
class Sampler(Protocol):
    """A policy that can explore without changing its training."""

    def sampling(self, generator: torch.Generator) -> contextlib.AbstractContextManager[None]: ...


class EnvSource(Protocol):
    """What an evaluator needs of its data module."""

    env_id: str
    wrappers: list[Wrapper]
    num_eval_envs: int
    step_hooks: list[EnvStepHook]

    @property
    def spec(self) -> EnvSpec: ...

    def make_envs(self, num_envs: int, held_out: bool = False) -> VectorEnv: ...


def require_same_layout(training: EnvSpec, evaluation: EnvSpec) -> None:
    """Refuse an env for evaluation whose observations or actions the policy would misread."""

    def layout(spec: EnvSpec) -> dict[str, object]:
        return {
            "observations": [(group.name, group.shape) for group in spec.groups],
            "actions": (spec.action_size, spec.action_choices, spec.action_low, spec.action_high),
            "tasks": (spec.tasks, spec.held_out_tasks),
        }

    for name, own in layout(evaluation).items():
        require(
            own == layout(training)[name],
            f"data.eval_env_kwargs changes the env's {name}: keep them as they are in training",
        )


class Evaluator:
    """Keeps envs of its own for a data module, so that scoring a policy never changes training."""

    def __init__(self, data: EnvSource) -> None:
        self.settings = EvalSettings()
        self._data = data
        self._envs: VectorEnv | None = None
        self._in_turn: bool | None = None
        """The result of the seed trial, once it has been made."""

    def play(
        self, policy: Policy, episodes: int, learned_reward: LearnedReward | None = None
    ) -> EvaluationResult:
        """Play whole episodes, which are the same ones every time. Tasks get equal shares."""
        data = self._data
        seed = seed_for("evaluation")
        tasks = max(1, len(data.spec.tasks))
        if episodes % tasks:
            episodes += -episodes % tasks
            log.info(f"Evaluation plays {episodes} episodes, so that the {tasks} tasks have equal shares.")
        with eval_mode(policy), isolate_rng(include_cuda=False):  # envs may draw from the global generators
            envs = self._open(max(1, min(episodes, data.num_eval_envs) // tasks) * tasks)
            max_steps = envs.spec.max_episode_steps or self.settings.max_steps
            seed_globals(seed)
            collector = Collector(envs, seed, data.step_hooks, False, learned_reward, data.spec)
            if self._in_turn:
                play_episodes(collector, policy, self.settings.used_episodes, max_steps, seed)
            with self.acting(policy):
                played, numbers = play_episodes(
                    collector, policy, episodes, max_steps, seed, self.settings.stochastic
                )
        result = result_of(played, numbers, data.spec)
        if any(result.cut):
            log.warning(
                f"Evaluation episodes that have not ended after {max_steps:,} steps are cut there, and "
                "eval_cut is their share. Set max_episode_steps in data.env_kwargs to give a time limit."
            )
        return result

    def acting(self, policy: Policy) -> contextlib.AbstractContextManager[None]:
        """Return the context in which the policy acts. Sampled actions have a generator of their own."""
        if self.settings.stochastic and isinstance(policy, Sampler):
            return policy.sampling(generator_for("evaluation actions"))
        return contextlib.nullcontext()

    def _open(self, num_envs: int) -> VectorEnv:
        """Return envs that will play the same, distinct episodes as the last time.

        Envs are kept only if they are known to follow their seeds. A single env may be a real robot, so
        it is spared the trial's random actions, and is opened again instead.
        """
        data = self._data
        if self._in_turn is None and not data.wrappers and is_known_to_follow_seeds(data.env_id):
            self._in_turn = False
        if self._in_turn is None and num_envs > 1:
            self.close()
            self._in_turn = takes_episodes_in_turn(lambda: data.make_envs(num_envs, held_out=True), data.spec)
        if self._in_turn:
            log.info("The env takes its episodes in turn, so each evaluation plays them on one new env.")
            num_envs = 1
        if self._envs is None or self._envs.num_envs != num_envs or self._in_turn is not False:
            self.close()
            self._envs = data.make_envs(num_envs, held_out=True)
        return self._envs

    def close(self) -> None:
        if self._envs:
            self._envs.close()
        self._envs = None
