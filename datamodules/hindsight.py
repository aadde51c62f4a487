"""The DataModule of hindsight experience replay."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import require, require_positive
from rollforge.common.seeds import generator_for
from rollforge.datamodules.buffers.hindsight import HindsightBuffer, Packing, Strategy
from rollforge.datamodules.off_policy import ReplayDataModule
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.goals import RewardCheck
from rollforge.envs.spaces.inference import Ability
from rollforge.envs.spaces.layout import size_of_goals


class HindsightDataModule(ReplayDataModule):
    """Replays a goal env's episodes as if what they achieved had been the goal. `capacity` is per task."""

    relabels_rewards = True
    fixed_settings = (*ReplayDataModule.fixed_settings, "capacity", "total_capacity")

    def __init__(
        self,
        *,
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
        self.strategy = strategy
        self.goals_per_step = goals_per_step
        self.total_capacity = total_capacity

    def read_spaces(self, abilities: Collection[Ability]) -> EnvSpec:
        """Only hindsight takes an env with further observation keys for a goal env."""
        spec = super().read_spaces(abilities)
        return dataclasses.replace(spec, goal_size=spec.goal_size or size_of_goals(self.factory.spaces[0]))

    @property
    def _keeps_info(self) -> bool:
        return self.factory.goal_rules.read_info

    @property
    def slots(self) -> int:
        """Episodes that each task's buffer holds."""
        return min(self.capacity, self.total_capacity // self.spec.training_tasks) // self.max_episode_steps

    @functools.cached_property
    def replay(self) -> HindsightBuffer:  # type: ignore[override]
        ratio, generator = self._relabel_ratio, generator_for("hindsight", ranks.rank())
        rules, storage = self.factory.goal_rules, self._choose_storage(self._replay_bytes)
        return HindsightBuffer(
            self.spec, self.slots, self.strategy, ratio, rules, generator, self.fields, storage
        )

    def read_prior(self, to_raw: Callable[[Array], Array]) -> None:
        require(
            not (self.prior and self.factory.goal_rules.read_info),
            "the env's compute_reward reads each step's info, which data.prior lacks",
        )
        super().read_prior(to_raw)
        if self.recording and self.spec.tasks:
            tasks = np.unique(self.spec.group(self.recording.first_observations, "task")).tolist()
            require(
                tasks == list(range(self.spec.training_tasks)),
                "data.prior must have episodes of every training task, and of no other",
            )

    @functools.cached_property
    def prior_replay(self) -> HindsightBuffer:
        assert self.recording is not None
        episodes, rules = list(self.recording.take_chunks(self.max_episode_steps)), self.factory.goal_rules
        storage = self._choose_storage(self._replay_bytes * len(episodes) // self.slots)
        replay = HindsightBuffer(
            self.spec,
            len(episodes),
            self.strategy,
            self._relabel_ratio,
            rules,
            torch.Generator(),
            self.fields,
            storage,
        )
        for episode in episodes:
            replay.add(episode)
        return replay

    @property
    def _relabel_ratio(self) -> float:
        return 1 - 1 / (1 + self.goals_per_step)

    @property
    def _replay_bytes(self) -> int:
        steps = self.slots * self.spec.training_tasks * self.max_episode_steps
        return steps * (Packing(self.spec).bytes + 4 * (self.spec.action_size + 2) + 1)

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

    @functools.cached_property
    def _reward_check(self) -> RewardCheck:
        return RewardCheck(self.factory.goal_rules)

    def _store(self, chunk: TensorDict) -> None:
        infos = np.stack(self.collector.infos, 1) if self.collector.infos else None

        def goals(side: str, name: str) -> Array:
            observations: Tensor = chunk[side].flatten(0, 1)
            return self.spec.group(observations, name).numpy(force=True)

        self._reward_check.compare(
            chunk["reward"].flatten().numpy(force=True),
            goals("next_observation", "achieved_goal"),
            [goals("next_observation", "desired_goal"), goals("observation", "desired_goal")],
            None if infos is None else infos.ravel(),
        )
        self.replay.add(chunk, infos)

    def new_observations(self, generator: torch.Generator) -> Tensor:
        observations: Tensor = self.replay.sample_newest(generator)["observation"]
        return observations
