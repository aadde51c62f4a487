"""Whole chunks from a batch whose envs spend a step on each reset. `B` envs, and `T` steps in a chunk."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.datamodules.collector import Collector, Episode
from rollforge.datamodules.protocols import Arrays, Policy
from rollforge.envs.info import Numbers, means_per_step


class IdleCollector(Collector):
    """Steps the batch until every env has given `T` real transitions, so that no learner meets a fake one.

    Envs that reset less often than others get ahead. Their further transitions wait for the next chunk, but
    only up to `lead` of them. Beyond that they are dropped, and the chunk's last one is marked `truncated`.
    """

    def __init__(self, *args: Any, lead: int, **kwargs: Any) -> None:
        self._lead = lead
        super().__init__(*args, **kwargs)

    def restart(self, seed: int) -> None:
        super().restart(seed)
        self._ring: Arrays = {}
        """[B, slots, ...] each. An env's waiting transitions begin at `_head`."""
        self._head, self._slots, self._waiting = 0, 1, np.zeros(self.envs.num_envs, np.int64)

    def _first(self, count: int) -> Arrays:
        slots = (self._head + np.arange(count)) % self._slots
        return {key: values.take(slots, axis=1) for key, values in self._ring.items()}

    def _resize(self, slots: int) -> None:
        waiting = self._first(self._waiting.max())
        self._ring, self._head, self._slots = {}, 0, slots
        for key, values in waiting.items():
            self._column(key, values.shape[2:], values.dtype)[:, : values.shape[1]] = values

    def _column(self, key: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if key not in self._ring:
            self._ring[key] = np.zeros((self.envs.num_envs, self._slots, *shape), dtype)
        return self._ring[key]

    def collect(self, policy: Policy, steps: int) -> tuple[TensorDict, list[Episode]]:
        if self._slots != (slots := self._lead + 2 * steps + 1):  # at worst, every other step is idle
            self._resize(slots)
        envs = np.arange(self.envs.num_envs)
        episodes: list[Episode] = []
        numbers: list[Numbers] = []
        while self._waiting.min() < steps:
            assert self.envs.resting is not None
            real, places = ~self.envs.resting, (self._head + self._waiting) % self._slots
            row, ended = self.step(policy, explore=True)
            for key, values in row.items():  # an idle step's row is overwritten by the next
                self._column(key, values.shape[1:], values.dtype)[envs, places] = values
            self._waiting += real
            episodes += ended
            numbers.append(self.numbers)
        self.info_means, chunk = means_per_step(numbers), self._first(steps)
        self._head, self._waiting = (self._head + steps) % self._slots, self._waiting - steps
        self._drop_excess(chunk)
        tensors = {key: torch.from_numpy(values) for key, values in chunk.items()}
        return TensorDict(tensors, batch_size=[len(envs), steps]), episodes

    def _drop_excess(self, chunk: Arrays) -> None:
        ahead = np.flatnonzero(self._waiting > self._lead)
        chunk["truncated"][ahead, -1] |= ~chunk["terminated"][ahead, -1]
        if self._lead:  # the newest stays, as the start of an episode, so that no replay bridges the gap
            newest = (self._head + self._waiting[ahead] - 1) % self._slots
            for values in self._ring.values():
                values[ahead, self._head] = values[ahead, newest]
            self._ring["is_first"][ahead, self._head] = True
        self._waiting[ahead] = min(1, self._lead)

    def state_dict(self) -> dict[str, Any]:
        rows = {key: torch.from_numpy(x) for key, x in self._first(self._waiting.max()).items()}
        return super().state_dict() | {"waiting": self._waiting.tolist(), "waiting_rows": rows}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        if not super().load_state_dict(state):
            return False
        self._ring = {key: values.numpy() for key, values in state["waiting_rows"].items()}
        self._waiting = np.array(state["waiting"])
        self._head, self._slots = 0, max(1, *state["waiting"])
        return True
