"""Ways to draw from a ring of steps: uniformly, by priority, and in sequences. `N` is a batch's size."""

import heapq
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import drawn_on, upload
from rollforge.datamodules.buffers.images import SIDES
from rollforge.datamodules.buffers.ring import StepRing
from rollforge.datamodules.buffers.storage import Queue
from rollforge.datamodules.buffers.sum_tree import SumTree
from rollforge.datamodules.protocols import Sequences, Tensors
from rollforge.envs.base import Array

_MIN_PRIORITY, _MAX_PRIORITY = 1e-6, 1e30
_STEPS_PER_ROW = 2
"""Sequences are drawn with this many steps for each row of a batch, so that few rows are the same."""


class UniformSampler:
    """Draws transitions, or the windows of n-step targets, uniformly and with replacement."""

    def __init__(self, ring: StepRing) -> None:
        self.ring = ring

    def __len__(self) -> int:
        return len(self.ring)

    def __getitem__(self, part: slice) -> TensorDict:
        """Return a part of all the transitions, in the order of `slots`."""
        return self.ring[part]

    def slots(self) -> Tensor:
        """Return where the transitions lie. Each keeps its slot until it is overwritten."""
        return self.ring.slots()

    @property
    def can_sample(self) -> bool:
        return len(self.ring) > 0

    def add(self, chunk: TensorDict) -> None:
        for part in self.ring.split(chunk):
            self._add(part)

    def _add(self, chunk: TensorDict) -> None:
        self.ring.add(chunk)

    def _draw(self, shape: tuple[int, ...], generator: torch.Generator) -> tuple[Array, Tensors]:
        """Return the numbers of the steps that windows begin at, and what a batch says about the draw."""
        return self.ring.oldest + torch.randint(len(self), shape, generator=generator).numpy(), {}

    def _slots(self, numbers: Array) -> Tensor:
        return upload(numbers % self.ring.capacity, self.ring.device)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        return self.sample_recent(shape, len(self), generator)

    def sample_recent(self, shape: tuple[int, ...], within: int, generator: torch.Generator) -> TensorDict:
        """Draw transitions uniformly from the newest `within`."""
        ring, within = self.ring, min(within, len(self))
        slots = torch.randint(within, shape, **drawn_on(ring.device, generator))
        if within < ring.rows.filled:
            slots = (slots + (ring.rows.count - within)) % ring.capacity
        return TensorDict(ring.read(slots), batch_size=shape)

    def sample_windows(self, shape: tuple[int, ...], steps: int, generator: torch.Generator) -> TensorDict:
        """See `datamodules.protocols.TransitionReplay`."""
        numbers, about = self._draw(shape, generator)
        path = self.ring.walk(numbers, "onward", steps)
        windows = self.ring.read(self._slots(path[:-1]))
        windows["continues"] = upload(path[1:] > path[:-1], self.ring.device)
        windows |= {name: values.expand(steps, *shape) for name, values in about.items()}
        return TensorDict(windows, batch_size=[steps, *shape])

    def state_dict(self) -> dict[str, Any]:
        return self.ring.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ring.load_state_dict(state)


class PrioritizedSampler(UniformSampler):
    """Prioritized replay (Schaul et al. 2016): draws in proportion to each priority to the `exponent`.

    A new step has the highest priority so far. A batch has each step's `slot`, for `prioritize`, and its
    importance `weight`, of which the largest possible is 1.
    """

    def __init__(self, ring: StepRing, exponent: float) -> None:
        super().__init__(ring)
        self.importance_exponent = 0.0
        """How far the weights undo the priorities, from 0 to 1."""
        self._exponent = exponent
        self._highest = 1.0
        self._tree = SumTree(ring.capacity)
        self._unread: list[tuple[Tensor, Tensor]] = []
        ring.add_notes(priority=torch.float64)  # raised to the exponent, and 0 where nothing can be drawn

    @property
    def can_sample(self) -> bool:
        return self._tree.least < np.inf

    def _set(self, numbers: Array, priorities: Array | float) -> None:
        slots, noted = numbers % self.ring.capacity, self.ring.notes["priority"]
        noted[slots] = priorities
        self._tree.set(slots, noted[slots])

    def _add(self, chunk: TensorDict) -> None:
        self._read_priorities()
        oldest = self.ring.oldest
        numbers = self.ring.add(chunk)
        if oldest < self.ring.oldest:
            self._set(np.arange(oldest, self.ring.oldest), 0.0)
        self._enter(numbers, chunk)

    def _enter(self, numbers: Array, chunk: TensorDict) -> None:
        """Give the steps of a chunk that was just stored their priorities."""
        self._set(numbers.ravel(), self._highest**self._exponent)

    def _draw(self, shape: tuple[int, ...], generator: torch.Generator) -> tuple[Array, Tensors]:
        slots = self._tree.find(torch.rand(shape, generator=generator, dtype=torch.float64).numpy())
        weight = (self.ring.notes["priority"][slots] / self._tree.least) ** -self.importance_exponent
        about = {"slot": slots, "weight": weight.astype(np.float32)}
        return self.ring.numbers(slots), {name: upload(x, self.ring.device) for name, x in about.items()}

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        numbers, about = self._draw(shape, generator)
        return TensorDict(self.read(numbers) | about, batch_size=shape)

    def read(self, numbers: Array) -> Tensors:
        return self.ring.read(self._slots(numbers))

    def prioritize(self, slots: Tensor, priorities: Tensor) -> None:
        """Set new priorities. Those on a device take effect with the next chunk, so that no update waits."""
        self._unread.append((slots.flatten(), priorities.flatten()))
        if priorities.is_cpu:
            self._read_priorities()

    def _read_priorities(self) -> None:
        if self._unread:
            slots, given = (torch.cat(parts).numpy(force=True) for parts in zip(*self._unread, strict=True))
            priorities = np.nan_to_num(given.astype(float)).clip(_MIN_PRIORITY, _MAX_PRIORITY)
            self._set(slots, priorities**self._exponent)
            self._highest = max(self._highest, float(priorities.max()))
            self._unread = []

    def state_dict(self) -> dict[str, Any]:
        self._read_priorities()
        return super().state_dict() | {"highest": self._highest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        numbers = np.arange(self.ring.oldest, self.ring.rows.count)
        self._highest = state.get("highest", self._highest)
        saved = self.ring.notes["priority"][numbers % self.ring.capacity]
        self._set(numbers, saved if "highest" in state else 1.0)  # a uniform sampler's steps are all equal


class SequenceSampler(PrioritizedSampler):
    """Draws sequences by priority, each with the actor's hidden state from before its burn-in.

    A sequence is known by its first learning step. A chunk needs a `state`, the actor's before each step.
    """

    def __init__(self, ring: StepRing, sequences: Sequences, exponent: float) -> None:
        super().__init__(ring, exponent)
        self._shape = sequences
        ring.add_notes(time=torch.int32)  # the steps since its episode began
        self._growing = np.zeros(0, np.int64)
        """The sequences that still wait for some of their steps."""
        self._expiry: list[tuple[int, int]] = []
        """A heap of the earliest step that each sequence reads, with that sequence."""
        self._states = Queue(ring.device)
        """The hidden state before each step that begins a burn-in, by that step's number."""

    def _enter(self, numbers: Array, chunk: TensorDict) -> None:
        ring, shape = self.ring, self._shape
        slots, t = numbers % ring.capacity, np.arange(numbers.shape[1])
        back = ring.notes["back"][slots]
        before = ring.notes["time"][(slots[:, :1] - back[:, :1]) % ring.capacity] + 1
        time = t - np.maximum.accumulate(np.where(back == 0, t, -before * (back[:, :1] > 0)), axis=1)
        ring.notes["time"][slots] = time

        begins = np.flatnonzero((time + shape.burn_in) % shape.period == 0)
        states = chunk["state"].flatten(0, 1)
        self._states.drop_before(ring.oldest)
        self._states.extend(numbers.ravel()[begins], states[upload(begins, states.device)])

        starts = np.concatenate(
            [self._growing[self._growing >= ring.oldest], numbers[time % shape.period == 0]]
        )
        path = ring.walk(starts, "onward", shape.length - 1)
        cut_short = (path[1:] == path[:-1]).any(0)
        growing = cut_short & np.isin(path[-1], ring.unfinished)
        self._growing = starts[growing]
        self._set(numbers.ravel(), 0.0)
        self._set(starts[~growing], self._highest**self._exponent)
        self._expire(starts[~growing])

    def _expire(self, new: Array) -> None:
        """Note some new sequences, and then drop every sequence that has lost a step of its burn-in."""
        earliest, oldest = self.ring.walk(new, "back", self._shape.burn_in + 1)[-1], self.ring.oldest
        for pair in zip(earliest.tolist(), new.tolist(), strict=True):
            heapq.heappush(self._expiry, pair)
        lost = []
        while self._expiry and self._expiry[0][0] < oldest:
            lost.append(heapq.heappop(self._expiry)[1])
        if held := [start for start in lost if start >= oldest]:
            self._set(np.array(held), 0.0)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        return super().sample((int(np.prod(shape)),), generator).view(shape)

    def sample_steps(
        self, shape: tuple[int, int], steps: int, generator: torch.Generator
    ) -> tuple[TensorDict, Tensors]:
        """For each of U updates, draw a few sequences, and then R windows of up to `steps` within those.

        Return the windows, [steps, U, R], and the sequences, [U, N, T, ...]. A window's `step` and
        `next_step` say where its observations are among its update's N * T.
        """
        (updates, rows), length = shape, self._shape.length
        numbers, _ = self._draw((updates, -(-_STEPS_PER_ROW * rows // length)), generator)
        paths = self.ring.walk(numbers, "onward", length - 1)
        sizes = 1 + (paths[1:] > paths[:-1]).sum(0)  # [U, N]
        ends, totals = sizes.cumsum(), sizes.sum(1, keepdims=True)
        uniform = torch.rand(shape, generator=generator, dtype=torch.float64).numpy()
        chosen = totals.cumsum(0) - totals + (uniform * totals).astype(np.int64)  # among all their steps
        sequence = ends.searchsorted(chosen, side="right")
        size = sizes.ravel()[sequence]
        time = np.minimum(chosen - ends[sequence] + size + np.arange(steps)[:, None, None], size - 1)
        step = sequence % sizes.shape[1] * (self._shape.burn_in + length + 1) + self._shape.burn_in + time
        known = {"step": step, "next_step": step + 1, "continues": time + 1 < size}
        windows = self.ring.read(self._slots(paths.reshape(length, -1)[time, sequence]))
        windows |= {name: upload(values, self.ring.device) for name, values in known.items()}
        sequences = {name: x.unflatten(0, numbers.shape) for name, x in self.read(numbers.ravel()).items()}
        return TensorDict(windows, batch_size=[steps, *shape]), sequences

    def starts(self) -> Array:
        """Return all sequences that can be drawn."""
        numbers = np.arange(self.ring.oldest, self.ring.rows.count)
        return numbers[self.ring.notes["priority"][numbers % self.ring.capacity] > 0]

    def read(self, numbers: Array) -> Tensors:
        """Return some sequences. Per-step entries are [N, burn_in + length + 1, ...], and padding repeats.

        Each field is 0 outside the `valid` learning steps. `previous_<field>` has the step before, and is
        0 where `is_first`.
        """
        ring, burn_in = self.ring, self._shape.burn_in
        onward = ring.walk(numbers, "onward", self._shape.length - 1)
        path = np.concatenate([ring.walk(numbers, "back", burn_in + 1)[:0:-1], onward, onward[-1:]]).T
        learning = np.arange(path.shape[1] - 1) >= burn_in
        after = (path[:, 1:] == path[:, :-1]) & learning
        after[:, burn_in] = False
        is_first = (ring.notes["back"][path[:, 1:] % ring.capacity] == 0) & ~after
        flags = upload(np.stack([after, ~learning | after, is_first]), ring.device)
        slots = self._slots(np.ascontiguousarray(path))
        batch = {
            "observation": ring.observations(slots[:, 1:], flags[0]),
            "valid": ~flags[1],
            "is_first": flags[2],
            "opens_episode": flags[2, :, burn_in].clone(),
        }
        for name, values in ring.read(slots, [x for x in ring.fields if x not in (*SIDES, *batch)]).items():
            blank = flags.view(*flags.shape, *[1] * (values.ndim - 2))
            batch[name] = values[:, 1:].masked_fill(blank[1], 0)
            batch[f"previous_{name}"] = values[:, :-1].masked_fill(blank[2], 0)
        states = self._states.look_up(path[:, 1])
        batch["state"] = states.masked_fill(batch["opens_episode"].view(-1, *[1] * (states.ndim - 1)), 0)
        return batch

    def state_dict(self) -> dict[str, Any]:
        ages = (self.ring.rows.count - self._states.keys).tolist()
        return super().state_dict() | {"state_ages": ages, "states": self._states.saved()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        ring = self.ring
        if state["state_ages"]:
            self._states.extend(ring.rows.count - np.array(state["state_ages"]), state["states"])
        newest = np.unique(ring.walk(ring.unfinished[ring.unfinished >= 0], "back", self._shape.length - 1))
        newest = newest[newest >= ring.oldest]
        time, priority = (ring.notes[name][newest % ring.capacity] for name in ("time", "priority"))
        self._growing = newest[(time % self._shape.period == 0) & (priority == 0)]
        self._expire(self.starts())
