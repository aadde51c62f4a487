"""A ring of transitions that keeps each frame of an image once. `B` envs, `T` steps, stacks of `K`."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import CPU, upload
from rollforge.datamodules.buffers.storage import Columns
from rollforge.datamodules.buffers.transitions import ReplayBuffer
from rollforge.datamodules.protocols import TRANSITION
from rollforge.envs.base import Array, EnvSpec

_SIDES = ("observation", "next_observation")
_FRAMES_PER_COPY = 1024


def bytes_per_step(spec: EnvSpec) -> int:
    """Return what a step's observations take: one frame of each image, and twice the rest."""
    sizes = (
        group.size * (1 if group.dtype == "uint8" else 4) // spec.image_stack
        if group.is_image
        else 8 * group.size
        for group in spec.groups
    )
    return sum(sizes) + 16 * spec.image_stack


class FrameReplay(ReplayBuffer):
    """Frames are numbered as they come, and lie in a ring of their own. A transition has their numbers.

    `capacity` counts frames, of which an episode of n steps has n + K. A chunk is forgotten as soon as one
    of its frames is overwritten. Whether a stack really moved on by one frame is checked at every step.
    """

    def __init__(
        self,
        spec: EnvSpec,
        capacity: int,
        fields: Sequence[str] = TRANSITION,
        device: torch.device = CPU,
        linked: bool = False,
    ) -> None:
        super().__init__(capacity, [*fields, "frames"], device, linked)
        self._spec, self._stack, self._frames = spec, spec.image_stack, Columns(capacity, device=device)
        self._images = [group for group in spec.groups if group.is_image]
        self._count = 0
        """Frames so far."""
        self._latest = np.zeros((0, self._stack), np.int64)
        """The frames of each env's newest observation."""
        self._chunks: deque[tuple[int, int]] = deque()
        """The transitions and the oldest frame of each chunk that can still be read, oldest first."""
        self._readable = 0

    def __len__(self) -> int:
        return self._readable

    def add(self, chunk: TensorDict) -> None:
        stacks = {
            group.name: torch.stack([self._spec.group(chunk[side], group.name) for side in _SIDES], dim=2)
            .to(getattr(torch, group.dtype))
            .unflatten(-1, (self._stack, -1))
            for group in self._images
        }  # [B, T, 2, K, frame size]
        moved = [(x[:, :, 0, 1:] == x[:, :, 1, :-1]).flatten(2).all(-1) for x in stacks.values()]
        first, *moved_on = torch.stack([chunk["is_first"], *moved]).numpy(force=True)
        numbers, new = self._number(first, np.all(moved_on, axis=0))
        source = tuple(upload(index, chunk["reward"].device) for index in new.nonzero())
        places = upload(numbers[new] % self.capacity, self._frames.device)
        self._frames.write(places, {name: values[source] for name, values in stacks.items()})

        rest = {side: self._without_images(chunk[side]) for side in _SIDES}
        super().add(chunk.exclude(*_SIDES).update(rest | {"frames": upload(numbers, chunk["reward"].device)}))
        self._chunks.append((chunk.numel(), int(numbers.min())))
        self._readable += chunk.numel()
        self._forget()

    def _number(self, first: Array, moved_on: Array) -> tuple[Array, Array]:
        """Return the numbers of each step's frames, [B, T, 2, K], and which of them are new."""
        envs, steps = first.shape
        if len(self._latest) != envs:
            self._latest, first[:, 0] = np.zeros((envs, self._stack), np.int64), True
        numbers = np.zeros((envs, steps, 2, self._stack), np.int64)
        new = np.zeros(numbers.shape, bool)
        new[:, :, 0], new[:, :, 1], new[:, :, 1, -1] = first[..., None], ~moved_on[..., None], True
        for t in range(steps):
            for side in (0, 1):
                fresh = new[:, t, side]
                self._latest = np.roll(self._latest, -side, axis=1)
                self._latest[fresh] = self._count + np.arange(fresh.sum())
                numbers[:, t, side], self._count = self._latest, self._count + int(fresh.sum())
        return numbers, new

    def _forget(self) -> None:
        while self._chunks and (
            self._chunks[0][1] < self._count - self.capacity or self._readable > self._size
        ):
            self._readable -= self._chunks.popleft()[0]

    def _without_images(self, observation: Tensor) -> Tensor:
        parts = [self._spec.group(observation, x.name) for x in self._spec.groups if not x.is_image]
        return torch.cat([observation[..., :0], *parts], dim=-1)

    def _with_images(self, rest: Tensor, numbers: Tensor) -> Tensor:
        vectors = iter(rest.split([x.size for x in self._spec.groups if not x.is_image], dim=-1))
        places = numbers % self.capacity
        parts = [
            self._frames[group.name][places].flatten(-2) if group.is_image else next(vectors)
            for group in self._spec.groups
        ]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]

    def __getitem__(self, slots: Tensor | slice) -> TensorDict:
        rows = super().__getitem__(slots)
        for side, numbers in zip(_SIDES, rows.pop("frames").unbind(-2), strict=True):
            rows[side] = self._with_images(rows[side], numbers)
        return rows

    def _draw(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return (super()._draw(shape, generator) + self._cursor - len(self)) % self.capacity

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "frames": self._frames.saved(min(self._count, self.capacity)),
            "frame_count": self._count,
            "latest_frames": torch.from_numpy(self._latest),
            "chunks": torch.tensor(list(self._chunks), dtype=torch.int64),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._count, self._latest = state["frame_count"], state["latest_frames"].numpy().copy()
        for name, frames in state["frames"].items():
            kept = torch.arange(self._count - min(len(frames), self.capacity), self._count)
            for numbers in kept.split(_FRAMES_PER_COPY):  # the capacity may have changed
                places = upload(numbers % self.capacity, self._frames.device)
                self._frames.write(places, {name: frames[numbers % len(frames)]})
        self._chunks = deque(map(tuple, state["chunks"].tolist()))
        self._readable = sum(size for size, _ in self._chunks)
        self._forget()
