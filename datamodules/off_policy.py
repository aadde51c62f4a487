"""The DataModules of off-policy algorithms: transitions, hindsight episodes and sequences."""

import dataclasses
import functools
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import log, require, require_fraction, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for
from rollforge.datamodules.buffers.hindsight import HindsightBuffer, Packing, Strategy
from rollforge.datamodules.buffers.images import observation_bytes, stack_size
from rollforge.datamodules.buffers.ring import StepRing, slots_per_step
from rollforge.datamodules.buffers.samplers import (
    PrioritizedSampler,
    SequenceSampler,
    UniformSampler,
)
from rollforge.datamodules.buffers.storage import IN_MEMORY, Storage
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.protocols import TRANSITION, ReplayUser, Sequences
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.goals import RewardCheck
from rollforge.envs.spaces.inference import Ability
from rollforge.envs.spaces.layout import size_of_goals

_SHARE_OF_DEVICE = 0.5
"""How much of a GPU's free memory a replay may take. The rest is left to the networks."""


class ReplayDataModule(RolloutDataModule):
    """Streams short chunks, keeps their steps in a ring, and draws transitions from it."""

    yields = "transitions"
    relabels_rewards = False
    """Whether the replay holds the env's own rewards, and gives some steps new ones when they are drawn."""
    _lead = 64

    def __init__(
        self,
        env_id: str,
        *,
        num_envs: int = 1,
        chunk_steps: int = 10,
        capacity: int = 1_000_000,
        warmup_steps: int = 1_000,
        storage: Literal["memory", "memmap"] = "memory",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            env_id: Any Gymnasium id. `my_module:MyEnv-v0` imports `my_module` first.
            num_envs: Training envs on each rank.
            chunk_steps: Steps that each env takes between rounds of updates. The update ratio does not
                depend on it.
            capacity: Transitions that each rank's replay holds. With images, it counts their frames.
            warmup_steps: Env steps before the first update.
            storage: `memmap` keeps the replay on the run folder's disk, so that it may exceed the memory.
        """
        super().__init__(env_id, num_envs=num_envs, chunk_steps=chunk_steps, **kwargs)
        require_positive(capacity=capacity)
        require_non_negative(warmup_steps=warmup_steps)
        self.capacity, self.warmup_steps = capacity, warmup_steps
        self.storage = storage
        self.fields = list(TRANSITION)
        """What the replay keeps of each step. The replay shares this list, which may grow during a run."""
        self._priority_exponent = 0.0
        self._sequences: Sequences | None = None
        self._folder = Path()
        self._stored = 0  # transitions that every rank has stored since its replay was empty

    def prepare_replay(self, user: ReplayUser) -> None:
        """Note what the replay must keep of each step, and how it must draw them."""
        self.fields[:] = user.replayed_fields
        self._priority_exponent = user.priority_exponent
        self._sequences = user.sequences
        self._require_capacity()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer and self.storage == "memmap":
            self._folder = Path(self.trainer.strategy.broadcast(self.trainer.default_root_dir)).absolute()
            self._require_disk_space(self._replay_bytes * self.trainer.num_devices)

    def _require_disk_space(self, needed: int) -> None:
        """Refuse now what would be a bus error, once a page of the replay found the disk full."""
        free = shutil.disk_usage(next(x for x in (self._folder, *self._folder.parents) if x.exists())).free
        require(
            needed <= free,
            f"the replay needs {needed / 1e9:,.1f} GB of disk, but {self._folder} has only {free / 1e9:,.1f} "
            "GB free: lower data.capacity, or choose another run.dir",
        )

    @functools.cached_property
    def replay(self) -> UniformSampler:
        ring, exponent = self._make_ring(), self._priority_exponent
        if self._sequences:
            return SequenceSampler(ring, self._sequences, exponent)
        return PrioritizedSampler(ring, exponent) if exponent else UniformSampler(ring)

    def _make_ring(self) -> StepRing:
        return StepRing(self.spec, self.capacity, self.fields, self._choose_storage())

    def _choose_storage(self) -> Storage:
        """A replay in memory goes to the learner's device if it fits there, and else stays on the host."""
        device, needed = self.device, self._replay_bytes
        if self.storage == "memmap":
            return Storage(folder=self._folder)
        if device.type == "cpu":
            return IN_MEMORY
        if needed <= _SHARE_OF_DEVICE * torch.get_device_module(device).mem_get_info(device)[0]:
            return Storage(device)
        log.info(f"The replay's {needed / 1e9:,.1f} GB do not fit on {device}, so it stays on the host.")
        return IN_MEMORY

    def _require_capacity(self) -> None:
        least = 2 * slots_per_step(self.spec) * self.num_envs if slots_per_step(self.spec) > 1 else 1
        if self._sequences:
            span = self._sequences.burn_in + self._sequences.length + stack_size(self.spec) + 1
            least = max(least, 2 * span * self.num_envs)
        what = "sequences" if self._sequences else "steps' frames"
        require(
            self.capacity >= least, f"data.capacity must be {least:,} or more, to hold two {what} per env"
        )

    @property
    def _replay_bytes(self) -> int:
        action = 8 if self.spec.discrete else 4 * self.spec.action_size
        return self.capacity * (observation_bytes(self.spec) + action + 5)  # with a reward and a flag

    def memory_needs(self) -> Needs:
        return {
            **super().memory_needs(),
            "data.capacity": self._replay_bytes if self.storage == "memory" else 0,
        }

    @property
    def warming_up(self) -> bool:
        """Whether the next chunk is one of the run's first. Refilling a lost replay is no warm-up."""
        return self.is_training and self.env_steps < self.warmup_steps

    @property
    def steps_to_learn_from(self) -> int:
        """How many of this rank's steps in the latest chunk earn updates: those after the replay's fill."""
        steps = max(0, min(self.chunk_size, self._stored - self.warmup_steps // ranks.world_size()))
        return steps if steps and all(ranks.gather(self.replay.can_sample)) else 0

    def accept(self, chunk: TensorDict) -> None:
        super().accept(chunk)
        self._store(chunk)
        self.meter.add({"replay_size": len(self.replay)})
        self._stored += self.chunk_size

    def _store(self, chunk: TensorDict) -> None:
        self.replay.add(chunk)

    def new_observations(self, generator: torch.Generator) -> Tensor:
        """Return what the latest chunk added, as the learner will see it, for running statistics."""
        observations: Tensor = self._latest["observation"]
        return observations

    def replay_state_dict(self) -> dict[str, Any]:
        return {**self.replay.state_dict(), "stored": self._stored}

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self.replay.load_state_dict(state)
        self._stored = min(ranks.gather(state["stored"] if state else 0))
        if self.env_steps and not self._stored:
            log.info(
                f"The checkpoint has no replay, so the policy refills it for {self.warmup_steps:,} env steps "
                "before updates go on."
            )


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
        self.strategy, self.goals_per_step, self.total_capacity = strategy, goals_per_step, total_capacity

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
        ratio, generator = 1 - 1 / (1 + self.goals_per_step), generator_for("hindsight", ranks.rank())
        rules, storage = self.factory.goal_rules, self._choose_storage()
        return HindsightBuffer(
            self.spec, self.slots, self.strategy, ratio, rules, generator, self.fields, storage
        )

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

    def _collect(self) -> TensorDict:
        chunk = super()._collect()
        self._env_reward = chunk["reward"].to("cpu", copy=True)
        return chunk

    def _store(self, chunk: TensorDict) -> None:
        """The replay gets the env's own reward. Callbacks change it after each relabelling."""
        reported = self.collector.infos if isinstance(self.collector, Collector) else []
        infos = np.stack(reported, 1) if reported else None

        def goals(side: str, name: str) -> Array:
            observations: Tensor = chunk[side].flatten(0, 1)
            return self.spec.group(observations, name).numpy(force=True)

        self._reward_check.compare(
            self._env_reward.flatten().numpy(),
            goals("next_observation", "achieved_goal"),
            [goals("next_observation", "desired_goal"), goals("observation", "desired_goal")],
            None if infos is None else infos.ravel(),
        )
        self.replay.add(chunk.exclude("reward").set("reward", self._env_reward), infos)

    def new_observations(self, generator: torch.Generator) -> Tensor:
        observations: Tensor = self.replay.sample_newest(generator)["observation"]
        return observations


class SequenceDataModule(ReplayDataModule):
    """Streams chunks, and keeps them as overlapping sequences that are drawn by priority."""

    yields = "sequences"
    fixed_settings = (
        *ReplayDataModule.fixed_settings,
        "num_envs",
        "capacity",
        "burn_in",
        "length",
        "period",
        "priority_exponent",
    )

    def __init__(
        self,
        *,
        burn_in: int = 20,
        length: int = 80,
        period: int = 40,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        importance_updates: int | None = 100_000,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            burn_in: Env steps before a sequence that only warm up the recurrent state.
            length: Env steps of a sequence that are learned from.
            period: Env steps between the starts of two sequences, from `burn_in` to `length`.
            priority_exponent: A sequence is drawn in proportion to its priority to this power.
            importance_exponent: How far the loss's weights undo that, from 0 to 1, at the start.
            importance_updates: Updates over which it rises to 1. Null keeps it constant.
        """
        super().__init__(**kwargs)
        require_positive(length=length, period=period, importance_updates=importance_updates)
        require_non_negative(burn_in=burn_in, priority_exponent=priority_exponent)
        require_fraction(importance_exponent=importance_exponent)
        require(
            burn_in <= period <= length,
            f"data.period must be from burn_in, {burn_in}, to length, {length}, but is {period}",
        )
        self.burn_in, self.length, self.period = burn_in, length, period
        self.priority_exponent = priority_exponent
        self.importance_exponent, self.importance_updates = importance_exponent, importance_updates
        self._sequences = Sequences(burn_in, length, period)

    def prepare_replay(self, user: ReplayUser) -> None:
        self.fields[:] = user.replayed_fields
        self._require_capacity()

    @functools.cached_property
    def replay(self) -> SequenceSampler:
        assert self._sequences is not None
        return SequenceSampler(self._make_ring(), self._sequences, self.priority_exponent)

    def sample(self, count: int, updates_so_far: int, generator: torch.Generator) -> TensorDict:
        share = min(1.0, updates_so_far / self.importance_updates) if self.importance_updates else 0.0
        self.replay.importance_exponent = self.importance_exponent + share * (1 - self.importance_exponent)
        return self.replay.sample((count,), generator)

    def sample_recent(self, count: int, within: int, generator: torch.Generator) -> TensorDict:
        return self.replay.sample_recent((count,), within, generator)
