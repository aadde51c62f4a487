"""The DataModules of off-policy algorithms: transitions, hindsight episodes and sequences."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import CPU
from rollforge.common.errors import log, require, require_fraction, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for
from rollforge.datamodules.buffers.frames import FrameReplay, bytes_per_step
from rollforge.datamodules.buffers.hindsight import HindsightBuffer, Strategy
from rollforge.datamodules.buffers.sequences import SequenceBuffer
from rollforge.datamodules.buffers.storage import Packing
from rollforge.datamodules.buffers.transitions import ReplayBuffer
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.protocols import TRANSITION, ReplayUser
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.inference import Ability
from rollforge.envs.spaces.layout import size_of_goals

_SHARE_OF_DEVICE = 0.5
"""How much of a GPU's free memory a replay may take. The rest is left to the networks."""


class ReplayDataModule(RolloutDataModule):
    """Streams short chunks, and keeps their transitions in a replay buffer."""

    yields = "transitions"
    _lead = 64

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        chunk_steps: int = 10,
        capacity: int = 1_000_000,
        warmup_steps: int = 1_000,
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
        """
        super().__init__(env_id, num_envs=num_envs, chunk_steps=chunk_steps, **kwargs)
        require_positive(capacity=capacity)
        require_non_negative(warmup_steps=warmup_steps)
        self.capacity, self.warmup_steps = capacity, warmup_steps
        self.fields: Sequence[str] = TRANSITION
        self.window_steps = 1
        self._stored = 0  # transitions that every rank has stored since its replay was empty

    def prepare_replay(self, user: ReplayUser) -> None:
        """Note what the replay must keep of each step, and how many steps in a row it must serve."""
        self.fields, self.window_steps = user.replayed_fields, user.n_step

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer and isinstance(self.trainer.lightning_module, ReplayUser):  # before any callback's
            self.prepare_replay(self.trainer.lightning_module)

    @functools.cached_property
    def replay(self) -> ReplayBuffer:
        kind = functools.partial(FrameReplay, self.spec) if self._keeps_frames else ReplayBuffer
        return kind(self.capacity, self.fields, self._replay_device(), linked=self.window_steps > 1)

    @property
    def _keeps_frames(self) -> bool:
        return any(group.is_image for group in self.spec.groups)

    @property
    def _least_capacity(self) -> int:
        """Every step of a chunk may be an episode of its own, with two stacks of new frames."""
        return 4 * self.spec.image_stack * self.chunk_size * self._keeps_frames

    def check(self, ranks_on_this_machine: int = 1) -> None:
        super().check(ranks_on_this_machine)
        least = self._least_capacity
        require(
            self.capacity >= least, f"data.capacity must be {least:,} or more, to hold two chunks' frames"
        )

    def _replay_device(self) -> torch.device:
        """Return the learner's device if the replay fits there, and else the host."""
        device, needed = self.device, self._row_bytes * self._rows
        if device.type == "cpu":
            return device
        if needed <= _SHARE_OF_DEVICE * torch.get_device_module(device).mem_get_info(device)[0]:
            return device
        log.info(f"The replay's {needed / 1e9:,.1f} GB do not fit on {device}, so it stays on the host.")
        return CPU

    @property
    def _row_bytes(self) -> int:
        observations = bytes_per_step(self.spec) if self._keeps_frames else 8 * self.spec.observation_size
        return observations + 4 * (self.spec.action_size + 1) + 1

    @property
    def _rows(self) -> int:
        return self.capacity

    def memory_needs(self) -> Needs:
        return {**super().memory_needs(), "data.capacity": self._row_bytes * self._rows}

    @property
    def warming_up(self) -> bool:
        """Whether the next chunk is one of the run's first. Refilling a lost replay is no warm-up."""
        return self.env_steps < self.warmup_steps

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

    @property
    def trial_rewards(self) -> tuple[float, ...]:
        """Rewards that are known, before the run, to be among those that will be replayed."""
        return ()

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


class SequenceDataModule(ReplayDataModule):
    """Streams chunks, and keeps them as overlapping sequences that are drawn by priority."""

    yields = "sequences"
    _keeps_frames = False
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

    @functools.cached_property
    def replay(self) -> SequenceBuffer:  # type: ignore[override]
        shape = self.burn_in, self.length, self.period, self.priority_exponent
        return SequenceBuffer(
            self.spec, self.num_envs, self.capacity, *shape, self.fields, self._replay_device()
        )

    @property
    def _row_bytes(self) -> int:
        return Packing(self.spec, "frame").bytes // self.spec.stacked_frames + 49

    def check(self, ranks_on_this_machine: int = 1) -> None:
        super().check(ranks_on_this_machine)
        least = 2 * (self.burn_in + self.length + self.spec.stacked_frames + 1) * self.num_envs
        require(
            self.capacity >= least, f"data.capacity must be {least:,} or more, to hold two sequences per env"
        )

    def sample(self, count: int, updates_so_far: int, generator: torch.Generator) -> TensorDict:
        share = min(1.0, updates_so_far / self.importance_updates) if self.importance_updates else 0.0
        self.replay.correction = self.importance_exponent + share * (1 - self.importance_exponent)
        return self.replay.sample((count,), generator)

    def sample_recent(self, count: int, within: int, generator: torch.Generator) -> TensorDict:
        return self.replay.recent(count, within, generator)
