"""Gathering single steps into chunks. `B` is the number of envs, and `T` the steps in a chunk."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.protocols import Arrays
from rollforge.envs.base import Array


class ChunkBuffer:
    """Writes each step of all envs into the next column of a chunk.

    Args:
        zeros: Makes an array or a tensor, given its shape and dtype.
    """

    def __init__(self, zeros: Callable[..., Any]) -> None:
        self._zeros = zeros

    def clear(self) -> None:
        """Forget the steps of episodes that are abandoned."""

    def begin(self, steps: int) -> None:
        self._columns: dict[str, Any] = {}
        self._steps = steps
        self._filled = 0

    def is_full(self) -> bool:
        return self._filled == self._steps

    def add(self, row: dict[str, Any], idle: Array | None) -> None:
        for key, values in row.items():
            if key not in self._columns:
                shape = (len(values), self._steps, *values.shape[1:])
                self._columns[key] = self._zeros(shape, dtype=values.dtype)
            self._columns[key][:, self._filled] = values
        self._filled += 1

    def extend(self, rows: Arrays) -> None:
        """Fill the rest of the chunk with steps that are [steps, B, ...]."""
        for key, values in rows.items():
            self._columns[key][:, self._filled :] = values.swapaxes(0, 1)
        self._filled = self._steps

    def take(self) -> dict[str, Any]:
        """Return the chunk's fields, [B, T, ...]."""
        columns = self._columns
        self._columns = {}
        return columns

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Nothing is kept from one chunk to the next."""


class CarryoverBuffer:
    """The `ChunkBuffer` of envs that spend a step on each reset. It leaves those steps out.

    Envs that reset less often than others get ahead. Their further transitions wait for the next chunk, but
    only up to `max_carryover_steps`. Beyond that they are dropped, and the chunk's last one is `truncated`.
    """

    def __init__(self, num_envs: int, max_carryover_steps: int) -> None:
        self._envs = np.arange(num_envs)
        self._most = max_carryover_steps
        self.clear()

    def clear(self) -> None:
        self._ring: Arrays = {}
        """[B, slots, ...] each. An env's waiting transitions begin at `_head`."""
        self._head = 0
        self._slots = 1
        self._waiting = np.zeros(len(self._envs), np.int64)

    def _oldest(self, count: int) -> Arrays:
        slots = (self._head + np.arange(count)) % self._slots
        return {key: values.take(slots, axis=1) for key, values in self._ring.items()}

    def _column(self, key: str, shape: tuple[int, ...], dtype: Any) -> Array:
        if key not in self._ring:
            self._ring[key] = np.zeros((len(self._envs), self._slots, *shape), dtype)
        return self._ring[key]

    def begin(self, steps: int) -> None:
        self._steps = steps
        slots = self._most + 2 * steps + 1  # at worst, every other step is idle
        if slots != self._slots:
            waiting = self._oldest(self._waiting.max())
            self._ring = {}
            self._head = 0
            self._slots = slots
            for key, values in waiting.items():
                self._column(key, values.shape[2:], values.dtype)[:, : values.shape[1]] = values

    def is_full(self) -> bool:
        return bool(self._waiting.min() >= self._steps)

    def add(self, row: Arrays, idle: Array | None) -> None:
        assert idle is not None
        places = (self._head + self._waiting) % self._slots
        for key, values in row.items():  # an idle step's row is overwritten by the next
            self._column(key, values.shape[1:], values.dtype)[self._envs, places] = values
        self._waiting += ~idle

    def take(self) -> Arrays:
        chunk = self._oldest(self._steps)
        self._head = (self._head + self._steps) % self._slots
        self._waiting -= self._steps
        ahead = np.flatnonzero(self._waiting > self._most)
        chunk["truncated"][ahead, -1] |= ~chunk["terminated"][ahead, -1]
        if self._most:  # the newest stays, as the start of an episode, so that no replay bridges the gap
            newest = (self._head + self._waiting[ahead] - 1) % self._slots
            for values in self._ring.values():
                values[ahead, self._head] = values[ahead, newest]
            self._ring["is_first"][ahead, self._head] = True
        self._waiting[ahead] = min(1, self._most)
        return chunk

    def state_dict(self) -> dict[str, Any]:
        rows = {key: torch.from_numpy(values) for key, values in self._oldest(self._waiting.max()).items()}
        return {"waiting": self._waiting.tolist(), "waiting_rows": rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._ring = {key: values.numpy() for key, values in state["waiting_rows"].items()}
        self._waiting = np.array(state["waiting"])
        self._head = 0
        self._slots = max(1, *state["waiting"])


def require_finite(chunk: TensorDict, fields: Sequence[str], steps_before: int) -> None:
    """Stop at a chunk's earliest NaN or infinity. `steps_before` counts the earlier steps of one env."""
    faults: list[tuple[int, int, int]] = []
    for order, field in enumerate(fields):
        if not chunk[field].is_floating_point() or (
            not chunk[field].is_cpu and chunk[field].isfinite().all()
        ):
            continue
        finite: Array = np.isfinite(chunk[field].cpu().numpy())
        if not finite.all():
            t, env = np.argwhere(~finite.reshape(*chunk.batch_size, -1).all(-1).T)[0]
            faults.append((t, order, env))
    if faults:
        t, order, env = min(faults)
        raise RollforgeError(
            f"the {fields[order]} of env {env} is NaN or infinite at its step {steps_before + t + 1}. "
            "Training stopped before learning from it; the last checkpoint is intact"
        )
