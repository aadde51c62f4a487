"""A ring of single transitions. `B` envs, `T` steps."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import CPU, drawn_on
from rollforge.datamodules.buffers.storage import Columns
from rollforge.datamodules.protocols import TRANSITION

_ONWARD = "onward"
"""The field that says how many slots further on the episode's next step is. 0 means that it has none."""


class ReplayBuffer:
    """The newest `capacity` transitions. Each keeps its slot until it is overwritten.

    Args:
        capacity: Transitions that it holds.
        fields: What it keeps of a chunk.
        device: Where they are kept, and where slots are drawn.
        linked: Note which step follows which, as `sample_windows` needs.
    """

    def __init__(
        self,
        capacity: int,
        fields: Sequence[str] = TRANSITION,
        device: torch.device = CPU,
        linked: bool = False,
    ) -> None:
        self.capacity, self._fields, self._linked = capacity, fields, linked
        self._columns = Columns(capacity, device=device)
        self._cursor = self._size = 0
        self._last_chunk = [0, 0]

    def __len__(self) -> int:
        return self._size

    @property
    def can_sample(self) -> bool:
        return self._size > 0

    def add(self, chunk: TensorDict) -> None:
        rows = {name: chunk[name].flatten(0, 1) for name in self._fields}
        if self._linked:
            self._link_to(chunk)
            goes_on = (~(chunk["terminated"] | chunk["truncated"])).int()
            goes_on[:, -1] = 0
            rows[_ONWARD] = goes_on.flatten()
        elif _ONWARD in self._columns:  # from before a resume
            del self._columns[_ONWARD]
        self.extend(TensorDict(rows, batch_size=[chunk.numel()]))

    def _link_to(self, chunk: TensorDict) -> None:
        """Lead each env's newest stored step to its first one in `chunk`, if both are of one episode."""
        (envs, steps), self._last_chunk = self._last_chunk, list(chunk.shape)
        if envs == len(chunk) and envs * steps <= self._size and _ONWARD in self._columns:
            env = torch.arange(envs, device=self._columns.device)
            back = (envs - 1 - env) * steps + 1
            goes_on = ~chunk["is_first"][:, 0].to(env.device)
            distance = (back + env * chunk.shape[1]) * goes_on
            self._columns[_ONWARD][(self._cursor - back) % self.capacity] = distance.int()

    def extend(self, rows: TensorDict) -> None:
        """Store rows, [N], with all of their fields."""
        fields, count = dict(rows.items()), len(rows)
        done = max(0, count - self.capacity)
        while done < count:
            taken = min(count - done, self.capacity - self._cursor)
            part = {name: values[done : done + taken] for name, values in fields.items()}
            self._columns.write(slice(self._cursor, self._cursor + taken), part)
            self._size = max(self._size, self._cursor + taken)
            self._cursor, done = (self._cursor + taken) % self.capacity, done + taken

    def __getitem__(self, slots: Tensor | slice) -> TensorDict:
        rows = {name: x[: self._size][slots] for name, x in self._columns.items() if name != _ONWARD}
        shape = slots.shape if isinstance(slots, Tensor) else [len(range(self._size)[slots])]
        return TensorDict(rows, batch_size=shape)

    def _draw(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return torch.randint(len(self), shape, **drawn_on(self._columns.device, generator))

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw transitions uniformly, with replacement."""
        return self[self._draw(shape, generator)]

    def sample_windows(self, shape: tuple[int, ...], steps: int, generator: torch.Generator) -> TensorDict:
        onward, slots = self._columns[_ONWARD], [self._draw(shape, generator)]
        for _ in range(steps - 1):
            slots.append((slots[-1] + onward[slots[-1]]) % self.capacity)
        path = torch.stack(slots)
        return self[path].set("continues", onward[path] > 0)

    def state_dict(self) -> dict[str, Any]:
        state = {"rows": self._columns.saved(self._size), "cursor": self._cursor}
        return state | {"last_chunk": self._last_chunk} if self._linked else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill an empty buffer. If its capacity has changed, it keeps the newest rows that fit."""
        if not state["rows"]:
            return
        rows, cursor = TensorDict(state["rows"], batch_size=[len(state["rows"]["reward"])]), state["cursor"]
        self._last_chunk = state.get("last_chunk", self._last_chunk)
        if len(rows) == self.capacity or cursor == len(rows):
            self.extend(rows)
            self._cursor = cursor if len(rows) == self.capacity > cursor else self._cursor
        else:
            self.extend(rows[cursor:])
            self.extend(rows[:cursor])
