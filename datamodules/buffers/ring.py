"""The one ring of steps under every replay but hindsight's. `B` envs, `T` steps."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import CPU
from rollforge.datamodules.buffers.images import SIDES, Images
from rollforge.datamodules.buffers.storage import IN_MEMORY, RingTable, Storage
from rollforge.datamodules.protocols import TRANSITION, Arrays, Tensors
from rollforge.envs.base import Array, EnvSpec


def slots_per_step(spec: EnvSpec) -> int:
    """Return the most capacity that one step takes. As an episode of its own, it has two stacks of frames."""
    return 2 * spec.image_stack if any(group.is_image for group in spec.groups) else 1


class StepRing:
    """The newest steps of all envs. Step n lies in slot n % capacity, until it is overwritten.

    The steps' fields are in `storage`. Their `notes` are on the host, where samplers choose among them.
    Two notes link the steps of an episode: `back` and `onward` say how far off the previous and the next
    step are, and are 0 if there is none.

    Args:
        spec: It says which groups of an observation are images.
        capacity: The steps that it holds. With images, it counts their frames.
        fields: What it keeps of a chunk.
        storage: Where it keeps them.
    """

    def __init__(
        self, spec: EnvSpec, capacity: int, fields: Sequence[str] = TRANSITION, storage: Storage = IN_MEMORY
    ) -> None:
        self.capacity = capacity
        self.fields = fields
        self.device = storage.device
        self.rows = RingTable(capacity, storage)
        self._slots_per_step = slots_per_step(spec)
        self._images = Images(spec, capacity, storage) if any(x.is_image for x in spec.groups) else None
        self._notes = RingTable(capacity, dataclasses.replace(storage, device=CPU))
        self.notes: Arrays = {}
        self.add_notes(back=torch.int32, onward=torch.int32)
        self.unfinished = np.zeros(0, np.int64)
        """The newest step of each env, or a negative number if its episode has ended."""

    def add_notes(self, **dtypes: torch.dtype) -> None:
        """Make room for further numbers about each step, which are saved with it."""
        self._notes.declare({name: torch.zeros(1, dtype=dtype) for name, dtype in dtypes.items()})
        self.notes = {name: values.numpy() for name, values in self._notes.items()}

    def __len__(self) -> int:
        return self._images.whole_steps if self._images else self.rows.filled

    @property
    def oldest(self) -> int:
        """The number of the oldest step that can be read."""
        return self.rows.count - len(self)

    def split(self, chunk: TensorDict) -> Sequence[TensorDict]:
        """Cut a chunk in time, so that the ring holds any two of the parts."""
        steps = max(1, self.capacity // (2 * self._slots_per_step * chunk.shape[0]))
        return chunk.split(steps, dim=1) if steps < chunk.shape[1] else [chunk]

    def add(self, chunk: TensorDict) -> Array:
        """Store a chunk that `split` has passed, and return its steps' numbers, [B, T]."""
        first, terminated, truncated = (
            chunk[name].numpy(force=True) for name in ("is_first", "terminated", "truncated")
        )
        if len(self.unfinished) != len(first):
            self.unfinished = np.full(len(first), -1)
        numbers = np.arange(self.rows.count, self.rows.count + first.size).reshape(first.shape)
        chain = np.concatenate([self.unfinished[:, None], np.where(terminated | truncated, -1, numbers)], 1)
        previous, self.unfinished = np.where(first, -1, chain[:, :-1]), chain[:, -1]
        follows = previous >= 0
        fields = {name: chunk[name] for name in self.fields if not (self._images and name in SIDES)}
        if self._images:
            fields |= self._images.take(chunk, follows)
        for name in self.rows.keys() - fields.keys():  # a resume has stopped asking for it
            del self.rows[name]
        self.rows.append({name: values.flatten(0, 1) for name, values in fields.items()})

        self._notes.count, self._notes.filled = self.rows.count, self.rows.filled
        slots, distance = numbers % self.capacity, (numbers - previous) * follows
        self.notes["back"][slots] = distance
        self.notes["onward"][slots] = 0
        held = previous >= self.oldest
        self.notes["onward"][previous[held] % self.capacity] = distance[held]
        return numbers

    def numbers(self, slots: Array) -> Array:
        """Return the numbers of the steps in some slots."""
        return np.asarray(self.oldest + (slots - self.oldest) % self.capacity)

    def walk(self, numbers: Array, link: Literal["back", "onward"], steps: int) -> Array:
        """Return steps and the `steps` before or after each, [1 + steps, ...]. An episode's ends repeat.

        A walk back that meets a forgotten step stays below `oldest`.
        """
        path, distances, oldest = [numbers], self.notes[link], self.oldest
        for _ in range(steps):
            if link == "onward":
                path.append(path[-1] + distances[path[-1] % self.capacity])
            else:
                path.append(path[-1] - distances[np.maximum(path[-1], oldest) % self.capacity])
        return np.array(path)

    def read(self, slots: Tensor, names: Iterable[str] | None = None) -> Tensors:
        """Return a copy of some fields at some slots. By default it has all that are kept."""
        return {name: self._field(name, slots) for name in names or self.fields}

    def _field(self, name: str, slots: Tensor) -> Tensor:
        if not (self._images and name in SIDES):
            return self.rows.gather(name, slots)
        numbers = self.rows.gather("frames", slots)[..., SIDES.index(name), :]
        return self._images.observations(
            numbers, self.rows.gather(name, slots) if name in self.rows else None
        )

    def observations(self, slots: Tensor, after: Tensor) -> Tensor:
        """Return each step's `observation`, or its `next_observation` where `after` is true."""
        vectors = None
        if "observation" in self.rows:
            before, reached = (self.rows.gather(side, slots) for side in SIDES)
            vectors = torch.where(after[..., None], reached, before)
        if not self._images:
            assert vectors is not None
            return vectors
        before, reached = self.rows.gather("frames", slots).unbind(-2)
        return self._images.observations(torch.where(after[..., None], reached, before), vectors)

    def slots(self) -> Tensor:
        """Return the slots of all steps that can be read, in rising order."""
        return (torch.arange(self.oldest, self.rows.count, device=self.device) % self.capacity).sort().values

    def __getitem__(self, part: slice) -> TensorDict:
        """Return a part of the steps at `slots()`. Without images, it is a view."""
        if self._images:
            slots = self.slots()[part]
            return TensorDict(self.read(slots), batch_size=slots.shape)
        rows = {name: values[: len(self)][part] for name, values in self.rows.items()}
        return TensorDict(rows, batch_size=[len(range(len(self))[part])])

    def state_dict(self) -> dict[str, Any]:
        state = {
            "rows": self.rows.saved(),
            "notes": self._notes.saved(),
            "count": self.rows.count,
            "unfinished": self.unfinished.tolist(),
        }
        return state | {"images": self._images.state_dict()} if self._images else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill an empty ring. If the capacity has changed, it keeps the newest steps that fit."""
        if not state["count"]:
            return
        fall = self.rows.restore(state["rows"], state["count"])
        blank = torch.zeros(()).expand(len(state["notes"]["back"]))
        self._notes.restore({name: state["notes"].get(name, blank) for name in self.notes}, state["count"])
        self.unfinished = np.array(state["unfinished"], np.int64) - fall
        if self._images:
            self.rows["frames"][: self.rows.filled].sub_(self._images.load_state_dict(state["images"]))
