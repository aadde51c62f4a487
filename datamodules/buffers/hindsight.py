"""Whole episodes by task, replayed with goals that they achieved. `K` tasks, `S` slots, `T` steps."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import upload
from rollforge.datamodules.buffers.storage import IN_MEMORY, Storage, Table
from rollforge.datamodules.protocols import TRANSITION, Arrays
from rollforge.envs.backends.state import from_plain, to_plain
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.goals import GoalRules

Strategy = Literal["future", "final", "episode", "none"]


class Packing:
    """Splits observations, [..., O], into the fields `observation` and, if they are mixed, `pixels`."""

    def __init__(self, spec: EnvSpec) -> None:
        pixels = sum(group.size for group in spec.groups if group.dtype == "uint8")  # they come last
        self.floats = spec.observation_size - pixels
        self.names = ("observation", "pixels") if pixels and self.floats else ("observation",)
        self.bytes = 4 * self.floats + pixels

    def pack(self, observation: Tensor) -> dict[str, Tensor]:
        if len(self.names) == 1:
            return {"observation": observation}
        floats, pixels = observation.tensor_split([self.floats], dim=-1)
        return dict(zip(self.names, (floats, pixels.to(torch.uint8)), strict=True))

    def unpack(self, fields: Mapping[str, Tensor]) -> Tensor:
        parts = [fields[name] for name in self.names]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]


class HindsightBuffer:
    """Each task has `slots` episodes. Once they are full, a new one takes the place of a random one.

    The episodes are in `storage`. Their lengths and achieved goals are on the host as well, where the
    env's rules run. So is each step's `info`, if they read it.
    """

    def __init__(
        self,
        spec: EnvSpec,
        slots: int,
        strategy: Strategy,
        relabel_ratio: float,
        rules: GoalRules,
        generator: torch.Generator,
        fields: Sequence[str] = TRANSITION,
        storage: Storage = IN_MEMORY,
    ) -> None:
        self._spec = spec
        self._slots = slots
        self._generator = generator
        self._strategy = strategy
        self._relabel_ratio = relabel_ratio
        self._rules = rules
        self._kept = fields
        self._steps = spec.max_episode_steps or 0
        self._device = storage.device
        self._stored = Table(slots, storage)
        """Each field is [S, K, T, ...], and observations have one more step."""
        shape = (slots, spec.training_tasks)
        self._length = np.zeros(shape, np.int64)
        self._packing = Packing(spec)
        blank = torch.zeros(0, spec.training_tasks, self._steps + 1, spec.observation_size)
        self._stored.declare(self._packing.pack(blank))
        if self._device.type == "cpu" and "pixels" not in self._stored:  # then they need no copy
            self._achieved = spec.group(self._stored["observation"], "achieved_goal").numpy()
        else:
            self._achieved = np.zeros((*shape, self._steps + 1, spec.goal_size), np.float32)
        self._infos = np.full((*shape, self._steps * rules.read_info), {})
        self._ended_otherwise = np.zeros(shape, bool)
        """Whether an episode terminated for a reason that is not its goal, such as a fall."""
        self._open_infos = self._infos[:0, 0]
        self._open: Arrays = {"length": np.zeros(0, np.int64)}
        """Each env's unfinished episode."""
        self.filled = np.zeros(spec.training_tasks, np.int64)
        self._newest: list[tuple[int, int]] = []

    @property
    def _fields(self) -> list[str]:
        return [name for name in self._kept if name != "next_observation"]

    def __len__(self) -> int:
        return int(self._length.sum())

    @property
    def can_sample(self) -> bool:
        return bool(self.filled.all())

    def add(self, chunk: TensorDict, infos: Array | None = None) -> None:
        """Take a chunk and its infos, [B, steps], and store the episodes that end in it."""
        rows: Arrays = {name: values.numpy(force=True) for name, values in chunk.items()}
        envs, self._newest = np.arange(len(chunk)), []
        if len(self._open["length"]) != len(chunk):
            self._open = {"length": np.zeros(len(chunk), np.int64)}
        if len(self._open_infos) != len(chunk):
            self._open_infos = np.full((len(chunk), self._infos.shape[-1]), {})
        for name in self._fields:
            if name not in self._open:
                shape = (len(chunk), self._steps + (name == "observation"), *rows[name].shape[2:])
                self._open[name] = np.zeros(shape, rows[name].dtype)
        length = self._open["length"]
        for t in range(chunk.shape[1]):
            length[rows["is_first"][:, t]] = 0
            for name in self._fields:
                self._open[name][envs, length] = rows[name][:, t]
            if infos is not None:
                self._open_infos[envs, length] = infos[:, t]
            length += 1
            self._open["observation"][envs, length] = rows["next_observation"][:, t]
            for env in np.flatnonzero(rows["terminated"][:, t] | rows["truncated"][:, t]):
                self._close(int(env), rows["terminated"][env, t])

    def _close(self, env: int, terminated: bool) -> None:
        observations = self._open["observation"][env]
        task = int(self._spec.group(observations[0], "task")[0]) if self._spec.tasks else 0
        slot = int(self.filled[task])
        if slot == self._slots:
            slot = int(torch.randint(self._slots, (), generator=self._generator))
        else:
            self.filled[task] += 1
        episode = {name: upload(self._open[name][env], self._device) for name in self._fields}
        self._write(slot, task, episode | self._packing.pack(episode["observation"]))
        self._achieved[slot, task] = self._spec.group(observations, "achieved_goal")
        self._length[slot, task], self._open["length"][env] = self._open["length"][env], 0
        self._infos[slot, task] = self._open_infos[env]
        if self._rules.terminated:
            last = np.array([self._length[slot, task] - 1])
            goal = self._spec.group(observations[last + 1], "desired_goal")
            self._ended_otherwise[slot, task] = (
                terminated
                and not self._ask(
                    self._rules.terminated, np.array([slot]), np.array([task]), last[None], goal
                ).item()
            )
        self._newest.append((slot, task))

    def _write(self, slot: int, task: int, episode: dict[str, Tensor]) -> None:
        self._stored.declare({name: x.expand(1, len(self.filled), *x.shape) for name, x in episode.items()})
        if slot == self._stored.filled:  # the other tasks have no episode here yet
            self._stored.write(slot, {name: torch.zeros_like(x[:1]) for name, x in self._stored.items()})
        for name, values in episode.items():
            self._stored[name][slot, task] = values

    def _ask(self, rule: Callable[..., Array], slot: Array, task: Array, t: Array, goal: Array) -> Array:
        """Return what a rule gives for the steps `t`, [steps, N], had their goals been `goal`."""
        infos = [self._infos[slot, task, t]] if self._rules.read_info else []
        rows = zip(self._achieved[slot, task, t + 1], *infos, strict=True)
        return np.array([rule(achieved, goal, *info) for achieved, *info in rows])

    def _episodes(self, shape: tuple[int, ...], generator: torch.Generator) -> tuple[Array, Array]:
        """Draw slots and tasks. Along the last axis, the tasks take turns."""
        tasks = len(self.filled)
        first = torch.randint(tasks, (*shape[:-1], 1), generator=generator).numpy()
        task = ((first + np.arange(shape[-1])) % tasks).ravel()
        uniform = torch.rand(math.prod(shape), generator=generator, dtype=torch.float64).numpy()
        return (uniform * self.filled[task]).astype(np.int64), task

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw an episode, and then a step of it."""
        return self.sample_windows(shape, 1, generator)[0].exclude("continues")

    def sample_windows(self, shape: tuple[int, ...], steps: int, generator: torch.Generator) -> TensorDict:
        """All steps of a window have the same goal."""
        return self._relabelled(*self._episodes(shape, generator), steps, generator).view(steps, *shape)

    def sample_newest(self, generator: torch.Generator) -> TensorDict:
        """Draw as many transitions as the latest `add` stored, from those."""
        slot, task = np.array(self._newest, np.int64).reshape(-1, 2).T
        lengths = self._length[slot, task]
        return self._relabelled(slot.repeat(lengths), task.repeat(lengths), 1, generator)[0]

    def _relabelled(self, slot: Array, task: Array, steps: int, generator: torch.Generator) -> TensorDict:
        """Return a window of each episode, [steps, N]."""
        length = self._length[slot, task]
        when, whether, which = torch.rand(3, len(slot), generator=generator, dtype=torch.float64).numpy()
        first = (when * length).astype(np.int64)
        t = np.minimum(first + np.arange(steps)[:, None], length - 1)
        *episode, now = (upload(index, self._device) for index in (slot, task, t))
        rows = {name: values[*episode, now] for name, values in self._stored.items()}
        after = {name: self._stored[name][*episode, now + 1] for name in self._packing.names}
        rows["observation"] = self._packing.unpack({name: rows.pop(name) for name in after})
        rows["next_observation"] = self._packing.unpack(after)
        continues = t + 1 < length
        chosen = np.flatnonzero(whether < self._relabel_ratio)
        if self._strategy != "none" and len(chosen):
            earliest = {"future": first + 1, "final": length, "episode": np.ones_like(first)}[self._strategy]
            source = earliest + (which * (length + 1 - earliest)).astype(np.int64)
            goal = self._achieved[slot[chosen], task[chosen], source[chosen]]
            relabelled = slot[chosen], task[chosen], t[:, chosen], goal
            reward = self._ask(self._rules.reward, *relabelled).astype(np.float32)
            places, goals = upload(chosen, self._device), upload(goal, self._device)
            for name in ("observation", "next_observation"):
                self._spec.group(rows[name], "desired_goal")[:, places] = goals
            rows["reward"][:, places] = upload(reward, self._device)
            if self._rules.terminated:
                ended = self._ask(self._rules.terminated, *relabelled)
                ended |= self._ended_otherwise[slot[chosen], task[chosen]] & ~continues[:, chosen]
                continues[:, chosen] &= ~ended
                if "terminated" in rows:
                    rows["terminated"][:, places] = upload(ended, self._device)
        return TensorDict(rows | {"continues": upload(continues, self._device)}, batch_size=t.shape)

    def state_dict(self) -> dict[str, Any]:
        filled = self.filled.max()
        return {
            "episodes": self._stored.saved() | {"length": torch.from_numpy(self._length[:filled])},
            "open": {name: torch.from_numpy(x) for name, x in self._open.items()},
            "generator": self._generator.get_state(),
            "ended_otherwise": torch.from_numpy(self._ended_otherwise[:filled]),
            **({"infos": self._saved_infos(filled)} if self._rules.read_info else {}),
        }

    def _saved_infos(self, filled: int) -> Tensor:
        """Return the stored and the open episodes' infos as bytes, which load far sooner than objects."""
        text = json.dumps(to_plain([self._infos[:filled].tolist(), self._open_infos.tolist()]))
        return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        episodes = dict(state["episodes"])
        length = episodes.pop("length").numpy()
        self._stored.write(0, episodes)
        self._length[: len(length)] = length
        for slot in range(len(length)):
            seen = self._packing.unpack({name: episodes[name][slot] for name in self._packing.names})
            self._achieved[slot] = self._spec.group(seen, "achieved_goal").numpy()
        self.filled = np.count_nonzero(self._length, axis=0)
        self._open = {name: values.numpy().copy() for name, values in state["open"].items()}
        self._generator.set_state(state["generator"].clone())
        self._ended_otherwise[: len(length)] = state["ended_otherwise"].numpy()
        if "infos" in state and self._rules.read_info:
            stored, unfinished = from_plain(json.loads(state["infos"].numpy().tobytes()))
            self._infos[: len(stored)] = np.reshape(stored, self._infos[: len(stored)].shape)
            self._open_infos = np.array(unfinished)
