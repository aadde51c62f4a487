"""The images in a ring's observations, with each frame stored once. `B` envs, `T` steps, stacks of `K`."""

from collections import deque
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import upload
from rollforge.datamodules.buffers.storage import RingTable, Storage
from rollforge.envs.base import Array, EnvSpec

SIDES = ("observation", "next_observation")


def observation_bytes(spec: EnvSpec) -> int:
    """Return what a step's two observations take: one frame of each image, and twice the rest."""
    images = sum(x.size * np.dtype(x.dtype).itemsize for x in spec.groups if x.is_image)
    vectors = 8 * sum(x.size for x in spec.groups if not x.is_image)
    return vectors + (images // spec.image_stack + 16 * spec.image_stack if images else 0)


def _select(sides: list[Tensor], chosen: Array, dtype: str) -> Tensor:
    """Return the frames that `chosen`, [B, T, 2, K], marks, in its order. No others are copied."""
    env, step, side, frame = chosen.nonzero()
    frames = sides[0].new_empty(len(env), sides[0].shape[-1], dtype=getattr(torch, dtype))
    for index, stacks in enumerate(sides):
        if len(rows := np.flatnonzero(side == index)):
            target, *source = upload(np.stack([rows, env[rows], step[rows], frame[rows]]), stacks.device)
            frames[target] = stacks[*source].to(frames.dtype)
    return frames


class Images:
    """Frames lie in a ring of their own, and a step keeps their numbers, [2, K], in place of its images.

    An episode of n steps takes n + K frames. A stack that has not moved on by one frame is kept whole.
    """

    def __init__(self, spec: EnvSpec, capacity: int, storage: Storage) -> None:
        self._spec = spec
        self._stack = spec.image_stack
        self._images = [group for group in spec.groups if group.is_image]
        self._vectors = [group for group in spec.groups if not group.is_image]
        self._frames = RingTable(capacity, storage)
        self._latest = np.zeros((0, self._stack), np.int64)
        """The frames of each env's newest observation."""
        self._chunks: deque[tuple[int, int]] = deque()
        """The steps and the oldest frame of each chunk that still has all of its frames, oldest first."""
        self.whole_steps = 0
        """The steps in those chunks."""

    def take(self, chunk: TensorDict, follows: Array) -> dict[str, Tensor]:
        """Store a chunk's new frames. Return `frames`, and what is left of the observations, if anything.

        `follows`, [B, T], marks the steps that begin where their env's previous one ended.
        """
        stacks = {
            group: [
                self._spec.group(chunk[side], group.name).unflatten(-1, (self._stack, -1)) for side in SIDES
            ]
            for group in self._images
        }  # twice [B, T, K, frame size]
        new = np.zeros((*follows.shape, 2, self._stack), bool)
        new[:, :, 0] = ~follows[..., None]
        new[:, :, 1, -1] = True
        for before, after in stacks.values() if self._stack > 1 else ():
            changed = (before[:, :, 1:] != after[:, :, :-1]).view(torch.uint8).amax((2, 3))
            new[:, :, 1] |= changed.numpy(force=True)[..., None] > 0
        numbers, device = self._number(new), chunk["reward"].device
        self._frames.append({group.name: _select(sides, new, group.dtype) for group, sides in stacks.items()})
        self._chunks.append((follows.size, int(numbers.min())))
        self.whole_steps += follows.size
        self._forget()
        fields = {"frames": upload(numbers, device)}
        for side in SIDES if self._vectors else ():
            fields[side] = torch.cat([self._spec.group(chunk[side], x.name) for x in self._vectors], dim=-1)
        return fields

    def _number(self, new: Array) -> Array:
        """Return the numbers of all frames, [B, T, 2, K]. A stack is the last K frames that its env gave."""
        if len(self._latest) != len(new):
            self._latest = np.zeros((len(new), self._stack), np.int64)
        given = new.sum(-1).reshape(len(new), -1).cumsum(1)  # [B, 2T]
        first = self._frames.count + given[:, -1].cumsum() - given[:, -1]
        places = (given[..., None] + np.arange(-self._stack, 0)).reshape(len(new), -1)
        earlier = np.take_along_axis(self._latest, np.minimum(places, -1), axis=1)
        numbers = np.where(places < 0, earlier, first[:, None] + places).reshape(new.shape)
        self._latest = numbers[:, -1, 1].copy()
        return numbers

    def _forget(self) -> None:
        while self._chunks and self._chunks[0][1] < self._frames.count - self._frames.filled:
            self.whole_steps -= self._chunks.popleft()[0]

    def observations(self, numbers: Tensor, rest: Tensor | None) -> Tensor:
        """Put observations together from their frames' numbers, [..., K], and their other groups."""
        vectors = iter(() if rest is None else rest.split([x.size for x in self._vectors], dim=-1))
        slots = numbers % self._frames.capacity
        parts = [
            self._frames.gather(group.name, slots).flatten(-2) if group.is_image else next(vectors)
            for group in self._spec.groups
        ]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self._frames.saved(),
            "count": self._frames.count,
            "latest": torch.from_numpy(self._latest),
            "chunks": torch.tensor(list(self._chunks), dtype=torch.int64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> int:
        """Restore the frames, and return by how much their numbers have fallen."""
        fall = self._frames.restore(state["frames"], state["count"])
        self._latest = state["latest"].numpy() - fall
        self._stack = self._latest.shape[1]  # later frames must be cut as these were
        self._chunks = deque((steps, oldest - fall) for steps, oldest in state["chunks"].tolist())
        self.whole_steps = sum(steps for steps, _ in self._chunks)
        self._forget()
        return fall
