"""A flat replay buffer on TorchRL's storage."""

from pathlib import Path
from typing import Any

import psutil
import torch
from tensordict import TensorDict
from torch import Tensor


def available_memory() -> int:
    """Return the bytes that this process may still take, within its container's limit."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    free = int(psutil.virtual_memory().available)
    return min(free, int(text)) if text.isdigit() else free


class ReplayBuffer:
    """The newest `capacity` transitions. Each keeps its slot until it is overwritten."""

    def __init__(self, capacity: int) -> None:
        from torchrl.data import LazyTensorStorage  # slow to import, and on-policy runs do without

        self.capacity = capacity
        self._storage = LazyTensorStorage(capacity)
        self._cursor = 0

    def __len__(self) -> int:
        return len(self._storage)

    def extend(self, rows: TensorDict) -> None:
        rows = rows[-self.capacity :].cpu()
        while len(rows):
            count = min(len(rows), self.capacity - self._cursor)
            self._storage.set(slice(self._cursor, self._cursor + count), rows[:count])
            self._cursor = (self._cursor + count) % self.capacity
            if count == len(rows):
                return
            rows = rows[count:]

    def __getitem__(self, slots: Tensor | slice) -> TensorDict:
        return self._storage.get(slots)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw transitions uniformly, with replacement."""
        return self[torch.randint(len(self), shape, generator=generator)]

    def state_dict(self) -> dict[str, Any]:
        # A slice would save its whole backing storage, and a clone would double the memory.
        # The way through NumPy gives a storage of just the filled rows, without a copy.
        filled = self[:].items() if len(self) else ()
        return {"rows": {key: torch.from_numpy(rows.numpy()) for key, rows in filled}, "cursor": self._cursor}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill an empty buffer. If its capacity has changed, it keeps the newest rows that fit."""
        if not state["rows"]:
            return
        rows, cursor = TensorDict(state["rows"], batch_size=[len(state["rows"]["reward"])]), state["cursor"]
        if len(rows) == self.capacity or cursor == len(rows):
            self.extend(rows)
            self._cursor = cursor if len(rows) == self.capacity > cursor else self._cursor
        else:
            self.extend(rows[cursor:])
            self.extend(rows[:cursor])
