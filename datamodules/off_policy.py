"""The DataModules of off-policy algorithms, which keep a ring of steps and choose its sampler."""

import functools
import shutil
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import batch_on, upload
from rollforge.common.errors import log, require, require_fraction, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.datamodules.buffers.images import observation_bytes
from rollforge.datamodules.buffers.ring import StepRing, slots_per_step
from rollforge.datamodules.buffers.samplers import (
    PrioritizedSampler,
    SequenceSampler,
    UniformSampler,
)
from rollforge.datamodules.buffers.storage import IN_MEMORY, Storage
from rollforge.datamodules.demonstrations.columns import Columns
from rollforge.datamodules.demonstrations.files import read_files
from rollforge.datamodules.protocols import TRANSITION, ReplayUser, Sequences, TransitionReplay
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.datamodules.transitions import Recording
from rollforge.envs.base import Array

_SHARE_OF_DEVICE = 0.5
"""How much of a GPU's free memory a replay may take. The rest is left to the networks."""


class ReplayDataModule(RolloutDataModule):
    """Streams short chunks, keeps their steps in a ring, and draws transitions from it."""

    yields = "transitions"
    relabels_rewards = False
    """Whether the replay holds the env's own rewards, and gives some steps new ones when they are drawn."""
    max_carryover_steps = 64

    def __init__(
        self,
        env_id: str,
        *,
        num_envs: int = 1,
        chunk_steps: int = 10,
        capacity: int = 1_000_000,
        warmup_steps: int = 1_000,
        storage: Literal["memory", "memmap"] = "memory",
        prior: str | list[str] | None = None,
        columns: Columns | None = None,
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
            prior: Files of recorded episodes, with actions and rewards. Half of each batch comes from them.
            columns: Which columns hold what, if those files are tables.
        """
        super().__init__(env_id, num_envs=num_envs, chunk_steps=chunk_steps, **kwargs)
        require_positive(capacity=capacity)
        require_non_negative(warmup_steps=warmup_steps)
        self.capacity = capacity
        self.warmup_steps = warmup_steps
        self.storage = storage
        self.prior = [prior] if isinstance(prior, str) else prior or []
        self.columns = columns
        self.recording: Recording | None = None
        self.fields = list(TRANSITION)
        """What the replay keeps of each step. The replay shares this list, which may grow during a run."""
        self._priority_exponent = 0.0
        self._sequences: Sequences | None = None
        self._folder = Path()
        self._task_began = 0
        self._stored = 0  # transitions that every rank has stored since its replay was empty

    def prepare_replay(self, user: ReplayUser) -> None:
        """Note what the replay must keep of each step, and how it must draw them."""
        self.fields[:] = user.replayed_fields
        self._priority_exponent = user.priority_exponent
        self._sequences = user.sequences
        self._require_capacity()

    def read_prior(self, to_raw: Callable[[Array], Array]) -> None:
        """Read the files of `prior`, once. `to_raw` turns the env's actions into the policy's."""
        if self.prior and not self.recording:
            require(not self._sequences, "data.prior cannot be combined with a memory, whose states it lacks")
            self.require_recorded(self.fields)
            files = [
                x for path in self.prior for x in read_files(path, self.factory.codec, self.columns, True)
            ]
            self.recording = Recording(files, self.spec, to_raw, self.relabels_rewards)

    def require_recorded(self, fields: Collection[str]) -> None:
        """Refuse fields of a step that a recording does not have."""
        missing = ", ".join(name for name in fields if name not in (*TRANSITION, "next_action_mask"))
        require(not (self.prior and missing), f"this run needs each step's {missing}, which data.prior lacks")

    @functools.cached_property
    def prior_replay(self) -> TransitionReplay:
        """The recording, in a buffer that never changes."""
        assert self.recording is not None
        capacity = slots_per_step(self.spec) * self.recording.size
        storage = self._choose_storage(self._replay_bytes * capacity // self.capacity)
        replay = UniformSampler(StepRing(self.spec, capacity, self.fields, storage))
        for chunk in self.recording.take_chunks():
            replay.add(batch_on(chunk, storage.device))
        return replay

    @property
    def stores_env_rewards(self) -> bool:
        """Whether the replay gets the env's own rewards, so that callbacks change them after each draw."""
        return self.relabels_rewards or bool(self.prior)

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
        return StepRing(self.spec, self.capacity, self.fields, self._choose_storage(self._replay_bytes))

    def _choose_storage(self, needed: int) -> Storage:
        """A replay in memory goes to the learner's device if it fits there, and else stays on the host."""
        device = self.device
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
            span = self._sequences.burn_in + self._sequences.length + self.spec.image_stack + 1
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
        """Whether the next chunk is one of the task's first. Refilling a lost replay is no warm-up."""
        return self.is_training and self.env_steps < self._task_began + self.warmup_steps

    @property
    def steps_to_learn_from(self) -> int:
        """How many of this rank's steps in the latest chunk earn updates: those after the replay's fill."""
        steps = max(0, min(self.chunk_size, self._stored - self.warmup_steps // ranks.world_size()))
        return steps if steps and all(ranks.gather(self.replay.can_sample)) else 0

    def _collect(self) -> TensorDict:
        chunk = super()._collect()
        if self.stores_env_rewards:
            self._env_reward = chunk["reward"].clone()
        return chunk

    def accept(self, chunk: TensorDict) -> None:
        super().accept(chunk)
        self._store(
            chunk.exclude("reward").set("reward", self._env_reward) if self.stores_env_rewards else chunk
        )
        self.meter.add({"replay_size": len(self.replay)})
        self._stored += self.chunk_size

    def _store(self, chunk: TensorDict) -> None:
        self.replay.add(chunk)

    def new_observations(self, generator: torch.Generator) -> Tensor:
        """Return what the latest chunk added, as the learner will see it, for running statistics."""
        observations: Tensor = self._latest["observation"]
        return observations

    def with_prior(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        """Return new observations with as many recorded ones, so that statistics cover what batches have."""
        if not self.recording:
            return observations
        rows = observations.flatten(0, -2)
        recorded = self.prior_replay.sample((max(1, len(rows)),), generator)["observation"]
        return torch.cat([rows, upload(recorded, rows.device)])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"prior": self.recording and self.recording.fingerprint}

    def require_same_prior(self, checkpoint: dict[str, Any]) -> None:
        """Refuse a resume whose recording is not the one that the run has learned from."""
        stored = checkpoint.get(type(self).__qualname__, {}).get("prior")
        require(
            stored == (self.recording and self.recording.fingerprint),
            "data.prior does not hold the steps that it did in this run: put those back, or start a run with "
            "--run.init_from",
        )

    def forget_experience(self) -> None:
        """Warm up again for a new task. The old policy alone would not show what other actions now earn."""
        self._task_began = self.env_steps

    def replay_state_dict(self) -> dict[str, Any]:
        return {**self.replay.state_dict(), "stored": self._stored, "task_began": self._task_began}

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        if state is not None:
            self.replay.load_state_dict(state)
        self._task_began = max(ranks.gather(state.get("task_began", 0) if state else 0))
        self._stored = min(ranks.gather(state["stored"] if state else 0))
        if self.env_steps and not self._stored:
            log.info(
                f"The checkpoint has no replay, so the policy refills it for {self.warmup_steps:,} env steps "
                "before updates go on."
            )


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
        self.burn_in = burn_in
        self.length = length
        self.period = period
        self.priority_exponent = priority_exponent
        self.importance_exponent = importance_exponent
        self.importance_updates = importance_updates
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
