"""Tables of tensors in TorchRL's storages, in memory or on disk."""

import multiprocessing
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollforge.common.devices import CPU, for_saving, upload
from rollforge.envs.base import Array


@dataclass(frozen=True)
class Storage:
    """Where a replay is kept: in the memory of `device`, or else in memory-mapped files in `folder`."""

    device: torch.device = CPU
    folder: Path | None = None

    def allocate(self, size: int, row: tuple[Tensor, ...]) -> Any:
        """Return a TorchRL storage of `size` rows like `row`. Rows take no room until they are written."""
        start_method = multiprocessing.get_start_method(allow_none=True)
        from torchrl.data import LazyMemmapStorage, LazyTensorStorage

        multiprocessing.set_start_method(start_method, force=True)  # importing TorchRL changes it for all
        if self.folder is None:
            storage = LazyTensorStorage(size, device=self.device)
            storage.set(0, row)
            return storage
        self.folder.mkdir(parents=True, exist_ok=True)
        # A mapping outlives its file's name. So the disk is freed when the process ends, even by a kill.
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as scratch:
            storage = LazyMemmapStorage(size, scratch_dir=scratch)
            storage.set(0, row)
        return storage


IN_MEMORY = Storage()


class Table(dict[str, Tensor]):
    """One tensor of [capacity, ...] for each field, of which the first `filled` rows are in use.

    The tensors are those of TorchRL's storages. Indexing them directly is several times cheaper than
    going through the storage.
    """

    def __init__(self, capacity: int, storage: Storage) -> None:
        super().__init__()
        self.capacity = capacity
        self.filled = 0
        self.device = storage.device
        self._storage = storage
        self.allocated: list[Any] = []
        """The TorchRL storages: one for the first fields, and another whenever fields are added."""

    def declare(self, fields: Mapping[str, Tensor]) -> None:
        """Add the fields that are new, given some rows of each. They are 0 in the rows that are in use."""
        if new := {name: x.new_zeros(x.shape[1:]) for name, x in fields.items() if name not in self}:
            storage = self._storage.allocate(self.capacity, tuple(x.to(self.device) for x in new.values()))
            self.allocated.append(storage)
            for name, values in zip(new, storage._storage, strict=True):
                self[name] = values if self._storage.folder is None else values.as_subclass(Tensor)
                self[name][: self.filled] = 0

    def write(self, start: int, fields: Mapping[str, Tensor]) -> None:
        """Put each field's values in the rows from `start` on."""
        self.declare(fields)
        for name, values in fields.items():
            end = start + values.shape[0]
            self[name][start:end] = values
            self.filled = max(self.filled, end)

    def gather(self, name: str, rows: Tensor) -> Tensor:
        """Return a copy of a field at some rows, [*rows.shape, ...]."""
        values = self[name]
        return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])

    def saved(self) -> dict[str, Tensor]:
        """Return the rows in use for a checkpoint. Those on the host are not copied."""
        return {name: for_saving(values[: self.filled]) for name, values in self.items()}


class RingTable(Table):
    """A table of the newest rows. They are numbered as they come, and row n lies in slot n % capacity."""

    count = 0
    """The rows so far."""

    def append(self, fields: Mapping[str, Tensor]) -> None:
        size = next(iter(fields.values())).shape[0]
        done = max(0, size - self.capacity)
        while done < size:
            slot = (self.count + done) % self.capacity
            end = min(size, done + self.capacity - slot)
            self.write(slot, fields if end - done == size else {k: x[done:end] for k, x in fields.items()})
            done = end
        self.count += size

    def restore(self, saved: Mapping[str, Tensor], count: int) -> int:
        """Fill an empty table, and return by how much the rows' numbers have fallen.

        Rows keep their numbers and slots unless the capacity has changed. Then the newest that fit stay.
        """
        size = len(next(iter(saved.values()), ()))
        if size == self.capacity or size == count < self.capacity:
            self.write(0, saved)
            self.count = count
        else:
            for part in (slice(count % size, None), slice(count % size)):
                self.append({name: values[part] for name, values in saved.items()})
        return count - self.count


class Queue:
    """Tensors under rising keys, in one block. Many small ones would fragment the heap by gigabytes."""

    def __init__(self, device: torch.device) -> None:
        self.keys = np.zeros(0, np.int64)
        self._block = torch.zeros(0, device=device)
        self._start = 0

    def extend(self, keys: Array, values: Tensor) -> None:
        held, size = len(self.keys), len(self.keys) + len(keys)
        if self._start + size >= len(self._block):
            block = self._block.new_zeros(size + size // 4 + 1, *values.shape[1:], dtype=values.dtype)
            if held:
                block[:held] = self._block[self._start : self._start + held]
            self._block = block
            self._start = 0
        self._block[self._start + held : self._start + size] = values
        self.keys = np.concatenate([self.keys, keys])

    def drop_before(self, key: int) -> None:
        count = int(self.keys.searchsorted(key))
        self.keys, self._start = self.keys[count:], self._start + count

    def look_up(self, keys: Array) -> Tensor:
        """Return the tensors of some keys. A key that it lacks gives an arbitrary one."""
        return self._block[upload(self._start + self.keys.searchsorted(keys), self._block.device)]

    def saved(self) -> Tensor:
        return for_saving(self._block[self._start : self._start + len(self.keys)])
