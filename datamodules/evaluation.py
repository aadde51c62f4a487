"""Scoring a policy on envs of its own, after a trial of whether those follow their seeds."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import log, require
from rollforge.common.modes import eval_mode
from rollforge.common.seeds import generator_for, seed_for
from rollforge.datamodules.collector import Collector, LearnedReward
from rollforge.datamodules.episodes import EvaluationResult, play_episodes, result_of
from rollforge.datamodules.protocols import Arrays, EnvStepHook, Policy
from rollforge.envs.backends.global_rng import seed_globals
from rollforge.envs.base import EnvSpec, VectorEnv
from rollforge.envs.factories import lookup
from rollforge.envs.spaces.masks import legal_action
from rollforge.envs.wrappers import Wrapper

_MOST_STEPS = 1000
_KNOWN_TO_FOLLOW_SEEDS = ("gymnasium.", "rollforge.", "ale_py.")


def is_known_to_follow_seeds(env_id: str) -> bool:
    return str(lookup.find(env_id).entry_point).startswith(_KNOWN_TO_FOLLOW_SEEDS)


class _FixedActions:
    """A policy whose random actions depend only on the step within the episode, and on the mask."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        spec = self._spec
        memory["step"] = np.where(inputs["is_first"], 0, memory.get("step", 0) + 1)
        masks = inputs.get("action_mask", np.ones((len(memory["step"]), sum(spec.action_choices)), bool))
        actions = []
        for step, mask in zip(memory["step"], masks, strict=True):
            generator = np.random.default_rng(step)
            low = np.where(spec.bounded, spec.action_low, -1)
            high = np.where(spec.bounded, spec.action_high, 1)
            action = generator.uniform(low, high).clip(spec.action_low, spec.action_high).astype(np.float32)
            actions.append(legal_action(spec, mask, action, generator) if spec.action_choices else action)
        return {"env_action": np.stack(actions)}


def _checksums(envs: VectorEnv, spec: EnvSpec) -> list[list[int]]:
    """Return, for each env, a checksum of each of its first two episodes that end within the trial.

    An env whose first episode goes on has the checksum of that one so far.
    """
    seed_globals(0)
    collector = Collector(envs, 0, training=False, spec=spec)
    policy = _FixedActions(spec)
    running = [0] * envs.num_envs
    ended: list[list[int]] = [[] for _ in running]
    for _ in range(_MOST_STEPS):
        idle = np.zeros(envs.num_envs, bool) if envs.needs_autoreset is None else envs.needs_autoreset.copy()
        row, episodes = collector.step(policy, explore=False)
        for env in np.flatnonzero(~idle):
            seen = row["observation"][env].tobytes() + row["reward"][env].tobytes()
            running[env] = zlib.crc32(seen, running[env])
        for index in (int(episode["env"]) for episode in episodes):
            ended[index].append(running[index])
            running[index] = 0
        if min(map(len, ended)) >= 2:
            break
    return [own[:2] or [so_far] for own, so_far in zip(ended, running, strict=True)]


def takes_episodes_in_turn(make_envs: Callable[[], VectorEnv], spec: EnvSpec) -> bool:
    """Whether an env's episode depends on those before it, as when it takes recorded days from a list.

    New copies of such an env all play the same episode, and used ones never play it again. The trial's
    actions are fixed, so the answer does not depend on the policy that is being scored.
    """
    with contextlib.closing(make_envs()) as envs:
        first = _checksums(envs, spec)
        again = _checksums(envs, spec)
    if first == again:  # a seed may still do no more than rewind the list
        return all(own == first[0] for own in first) and len(set(first[0])) > 1
    with contextlib.closing(make_envs()) as envs:
        if _checksums(envs, spec) == first:
            return True
    log.info("The env's randomness does not follow its seed, so each evaluation meets other episodes.")
    return False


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
            # Two envs of a task clear most envs. They may also agree by chance, so all must confirm it.
            counts = sorted({min(2 * max(1, len(data.spec.tasks)), num_envs), num_envs})
            makers = (functools.partial(data.make_envs, count, held_out=True) for count in counts)
            self._in_turn = all(takes_episodes_in_turn(make, data.spec) for make in makers)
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
