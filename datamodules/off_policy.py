"""The DataModule of off-policy algorithms."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import CPU
from rollforge.common.errors import log, require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.datamodules.buffers.frames import FrameReplay, bytes_per_step
from rollforge.datamodules.buffers.transitions import ReplayBuffer
from rollforge.datamodules.protocols import TRANSITION, ReplayUser
from rollforge.datamodules.rollout import RolloutDataModule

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
