"""Whole episodes by task, replayed with goals that they achieved. `K` tasks, `S` slots, `T` steps."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.datamodules.protocols import Arrays
from rollforge.envs.base import Array, EnvSpec

Strategy = Literal["future", "final", "episode", "none"]


def _episodes(spec: EnvSpec, *shape: int) -> Arrays:
    steps = spec.max_episode_steps or 0
    return {
        "observation": np.zeros((*shape, steps + 1, spec.observation_size), np.float32),
        "action": np.zeros((*shape, steps, spec.action_size), np.float32),
        "reward": np.zeros((*shape, steps), np.float32),
        "terminated": np.zeros((*shape, steps), bool),
        "length": np.zeros(shape, np.int64),
    }


class HindsightBuffer:
    """Each task has `slots` episodes. Once they are full, a new one takes the place of a random one."""

    def __init__(
        self,
        spec: EnvSpec,
        slots: int,
        strategy: Strategy,
        relabel_ratio: float,
        compute_reward: Callable[[Array, Array], Array],
        generator: torch.Generator,
    ) -> None:
        self._spec, self._slots, self._generator = spec, slots, generator
        self._strategy, self._relabel_ratio, self._compute_reward = strategy, relabel_ratio, compute_reward
        self._stored = _episodes(spec, slots, spec.training_tasks)
        self._open = _episodes(spec, 0)
        """Each env's unfinished episode."""
        self.filled = np.zeros(spec.training_tasks, np.int64)
        self._newest: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return int(self._stored["length"].sum())

    def extend(self, chunk: TensorDict) -> None:
        """Take a chunk, [B, steps], and store the episodes that end in it."""
        rows: Arrays = {name: values.cpu().numpy() for name, values in chunk.items()}
        envs, self._newest = np.arange(len(chunk)), []
        if len(self._open["length"]) != len(chunk):
            self._open = _episodes(self._spec, len(chunk))
        length = self._open["length"]
        for t in range(chunk.shape[1]):
            length[rows["is_first"][:, t]] = 0
            for name in ("observation", "action", "reward", "terminated"):
                self._open[name][envs, length] = rows[name][:, t]
            length += 1
            self._open["observation"][envs, length] = rows["next_observation"][:, t]
            for env in np.flatnonzero(rows["terminated"][:, t] | rows["truncated"][:, t]):
                self._close(int(env))

    def _close(self, env: int) -> None:
        task = int(self._open["observation"][env, 0, -1]) if self._spec.tasks else 0
        slot = int(self.filled[task])
        if slot == self._slots:
            slot = int(torch.randint(self._slots, (), generator=self._generator))
        else:
            self.filled[task] += 1
        for name, values in self._open.items():
            self._stored[name][slot, task] = values[env]
        self._open["length"][env] = 0
        self._newest.append((slot, task))

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw an episode, then a step of it. Along the last axis, the tasks take turns."""
        tasks = len(self.filled)
        first = torch.randint(tasks, (*shape[:-1], 1), generator=generator).numpy()
        task = ((first + np.arange(shape[-1])) % tasks).ravel()
        dice = torch.rand(math.prod(shape), generator=generator, dtype=torch.float64).numpy()
        return self._relabelled((dice * self.filled[task]).astype(np.int64), task, generator).view(shape)

    def sample_newest(self, generator: torch.Generator) -> TensorDict:
        """Draw as many transitions as the latest `extend` stored, from those."""
        slot, task = np.array(self._newest, np.int64).reshape(-1, 2).T
        lengths = self._stored["length"][slot, task]
        return self._relabelled(slot.repeat(lengths), task.repeat(lengths), generator)

    def _relabelled(self, slot: Array, task: Array, generator: torch.Generator) -> TensorDict:
        stored, spec, length = self._stored, self._spec, self._stored["length"][slot, task]
        when, whether, which = torch.rand(3, len(slot), generator=generator, dtype=torch.float64).numpy()
        t = (when * length).astype(np.int64)
        rows = {name: values[slot, task, t] for name, values in stored.items() if name != "length"}
        rows["next_observation"] = stored["observation"][slot, task, t + 1]
        chosen = whether < self._relabel_ratio
        if self._strategy != "none" and chosen.any():
            earliest = {"future": t + 1, "final": length, "episode": np.ones_like(t)}[self._strategy]
            source = earliest + (which * (length + 1 - earliest)).astype(np.int64)
            goal = stored["observation"][slot[chosen], task[chosen], source[chosen], spec.achieved_goal]
            for name in ("observation", "next_observation"):
                rows[name][chosen, spec.desired_goal] = goal
            achieved = rows["next_observation"][chosen, spec.achieved_goal]
            rows["reward"][chosen] = self._compute_reward(achieved, goal)
        return TensorDict({name: torch.from_numpy(x) for name, x in rows.items()}, batch_size=[len(slot)])

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": {name: torch.from_numpy(x[: self.filled.max()]) for name, x in self._stored.items()},
            "open": {name: torch.from_numpy(x) for name, x in self._open.items()},
            "generator": self._generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state["episodes"].items():
            self._stored[name][: len(values)] = values.numpy()
        self.filled = np.count_nonzero(self._stored["length"], axis=0)
        self._open = {name: values.numpy().copy() for name, values in state["open"].items()}
        self._generator.set_state(state["generator"].clone())
