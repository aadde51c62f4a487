"""The DataModule of recurrent off-policy algorithms."""

import functools
from typing import Any

import torch
from tensordict import TensorDict

from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.datamodules.buffers.pixels import Packing
from rollforge.datamodules.buffers.sequences import SequenceBuffer
from rollforge.datamodules.off_policy import ReplayDataModule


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
