"""The DataModule of hindsight experience replay (Andrychowicz et al. 2017)."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import require, require_positive
from rollforge.common.seeds import generator_for
from rollforge.datamodules.buffers.hindsight import HindsightBuffer, Strategy
from rollforge.datamodules.buffers.pixels import Packing
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.off_policy import ReplayDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.codec import size_of_goals
from rollforge.envs.spaces.inference import Ability


class HindsightDataModule(ReplayDataModule):
    """Replays a goal env's episodes as if what they achieved had been the goal. `capacity` is per task."""

    own_rewards = "hindsight takes its rewards from the env's compute_reward"
    _keeps_frames = False
    fixed_settings = (*ReplayDataModule.fixed_settings, "env_kwargs", "capacity", "total_capacity")

    def __init__(
        self,
        strategy: Strategy = "future",
        goals_per_step: float = 4,
        total_capacity: int = 10_000_000,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            strategy: A new goal is one achieved at a later step, at the last, or at any step of the same
                episode. `none` keeps the real goals.
            goals_per_step: Relabelled transitions that are drawn for each real one.
            total_capacity: The most transitions of all tasks together, on each rank.
        """
        super().__init__(**kwargs)
        require_positive(goals_per_step=goals_per_step, total_capacity=total_capacity)
        self.strategy, self.goals_per_step, self.total_capacity = strategy, goals_per_step, total_capacity

    def read_spaces(self, abilities: Collection[Ability]) -> EnvSpec:
        """Only hindsight takes an env with further observation keys for a goal env."""
        spec = super().read_spaces(abilities)
        return dataclasses.replace(spec, goal_size=spec.goal_size or size_of_goals(self.factory.spaces[0]))

    @property
    def trial_rewards(self) -> tuple[float, ...]:
        return self.factory.goal_rules.trial_rewards

    @property
    def _keeps_info(self) -> bool:
        return self.factory.goal_rules.read_info

    @property
    def slots(self) -> int:
        """Episodes that each task's buffer holds."""
        return min(self.capacity, self.total_capacity // self.spec.training_tasks) // self.max_episode_steps

    @functools.cached_property
    def replay(self) -> HindsightBuffer:  # type: ignore[override]
        ratio, generator = 1 - 1 / (1 + self.goals_per_step), generator_for("hindsight", ranks.rank())
        rules, storage = self.factory.goal_rules, (self.fields, self._replay_device())
        return HindsightBuffer(self.spec, self.slots, self.strategy, ratio, rules, generator, *storage)

    @property
    def _rows(self) -> int:
        return self.slots * self.spec.training_tasks * self.max_episode_steps

    @property
    def _row_bytes(self) -> int:
        return Packing(self.spec, "observation").bytes + 4 * (self.spec.action_size + 2) + 1

    def check(self, ranks_on_this_machine: int = 1) -> None:
        require(
            self.spec.goal_size,
            f"hindsight needs a goal env, whose observations have the keys achieved_goal and desired_goal, "
            f"of one shape, and {self.env_id} is none: use rollforge.ReplayDataModule",
        )
        _ = self.factory.goal_rules  # faulty ones are named now
        require(self.spec.max_episode_steps, "hindsight needs max_episode_steps: put it in data.env_kwargs")
        require(self.slots, f"each task's share of the replay must hold {self.max_episode_steps} steps")
        super().check(ranks_on_this_machine)

    def _collect(self) -> TensorDict:
        chunk = super()._collect()
        self._env_reward = chunk["reward"].to("cpu", copy=True)
        return chunk

    def accept(self, chunk: TensorDict) -> None:
        if not torch.equal(chunk["reward"].cpu(), self._env_reward):
            self.require_changeable_rewards("one of trainer.callbacks")
        super().accept(chunk)

    def _store(self, chunk: TensorDict) -> None:
        infos = self.collector.infos if isinstance(self.collector, Collector) else []
        self.replay.add(chunk, np.stack(infos, 1) if infos else None)

    def new_observations(self, generator: torch.Generator) -> Tensor:
        observations: Tensor = self.replay.sample_newest(generator)["observation"]
        return observations
