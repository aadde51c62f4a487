"""Recording a policy's episodes."""

import contextlib

import numpy as np

from rollforge.common.errors import require
from rollforge.common.modes import eval_mode
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.protocols import Arrays, Policy
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.spaces.masks import legal_action


class _Disturbed:
    """A policy whose action is swapped for a random one with probability `noise`, as in D-REX."""

    def __init__(self, policy: Policy, spec: EnvSpec, noise: float, seed: int) -> None:
        self._policy, self._spec, self._noise = policy, spec, noise
        self._generator = np.random.default_rng(seed)

    def _random(self, like: Array) -> Array:
        spec, generator = self._spec, self._generator
        if spec.discrete:
            return generator.integers(spec.action_size, size=like.shape)
        low, high = np.where(spec.bounded, spec.action_low, 0), np.where(spec.bounded, spec.action_high, 0)
        unbounded = (like + generator.standard_normal(like.shape)).clip(spec.action_low, spec.action_high)
        action = np.where(spec.bounded, generator.uniform(low, high, like.shape), unbounded)
        if spec.mixed:
            chosen = action[:, spec.continuous_size :]
            chosen[:] = generator.integers(spec.action_choices, size=chosen.shape)
        return action

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        action = self._policy.act(inputs, memory, explore)["env_action"].copy()
        if self._noise:
            swapped = self._generator.random(len(action)) < self._noise
            action[swapped] = self._random(action)[swapped]
            for env in np.flatnonzero(swapped) if self._spec.action_mask else ():
                action[env] = legal_action(
                    self._spec, inputs["action_mask"][env], action[env], self._generator
                )
        return {"env_action": action, "action": action}


def record(
    data: RolloutDataModule, policy: Policy, count: int, seed: int, name: str, noise: float = 0.0
) -> list[Demonstration]:
    """Play `count` episodes with sampled actions, each the first of its env. They have no rank yet."""
    episodes: list[Demonstration] = []
    for first in range(0, count, data.num_eval_envs):
        with (
            eval_mode(policy),
            contextlib.closing(data.make_envs(min(data.num_eval_envs, count - first))) as envs,
        ):
            collector = Collector(envs, seed + first, data.step_hooks, training=False, spec=data.spec)
            disturbed = _Disturbed(policy, data.spec, noise, seed + first)
            rows: list[Arrays] = []
            lengths = np.full(envs.num_envs, data.max_episode_steps)
            while len(rows) < lengths.max():
                row, ended = collector.step(disturbed, explore=True)
                rows.append(row)
                for env in (int(episode["env"]) for episode in ended):
                    lengths[env] = min(lengths[env], len(rows))
        for env, length in enumerate(lengths):
            episodes.append(_episode(f"{name}-{first + env:03d}", rows[:length], env, data.spec))
    return episodes


def _episode(name: str, rows: list[Arrays], env: int, spec: EnvSpec) -> Demonstration:
    def column(key: str) -> Array:
        return np.stack([row[key][env] for row in rows])

    observations, rewards, actions = map(column, ("observation", "reward", "action"))
    require(np.isfinite(observations).all(), f"the env gave NaN or infinite observations in {name}")
    return Demonstration(
        name,
        observations,
        next_observations=column("next_observation"),
        rewards=rewards if np.isfinite(rewards).all() else None,
        actions=actions if spec.discrete else actions.clip(spec.action_low, spec.action_high).astype("f"),
        terminated=bool(rows[-1]["terminated"][env]),
        action_mask=column("action_mask") if spec.action_mask and not spec.mask_groups else None,
    )
