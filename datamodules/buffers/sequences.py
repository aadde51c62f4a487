"""Prioritised replay of sequences that share their frames. `B` envs, `N` sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import CPU, upload
from rollforge.datamodules.buffers.storage import Columns, Packing
from rollforge.datamodules.protocols import TRANSITION, Arrays
from rollforge.envs.base import Array, EnvSpec

_MIN_PRIORITY = 1e-6


def frame_size(spec: EnvSpec) -> int:
    return spec.observation_size // spec.stacked_frames


class SequenceBuffer:
    """One ring of slots per env. A slot holds a state's newest frame, and the step taken from it.

    An episode of n steps takes n + 1 slots. A sequence is `length` learning steps, and one starts
    at every `period`-th step of an episode. It is drawn with the `burn_in` steps before it, and the
    state after it. It never crosses an episode's end; one that opens its episode has no burn-in.

    Frames, fields and recurrent states are on `device`. The host knows where the sequences are.
    """

    def __init__(
        self,
        spec: EnvSpec,
        num_envs: int,
        capacity: int,
        burn_in: int,
        length: int,
        period: int,
        exponent: float,
        fields: Sequence[str] = TRANSITION,
        device: torch.device = CPU,
    ) -> None:
        self._stack, self._burn_in, self._length, self._period = spec.stacked_frames, burn_in, length, period
        self._exponent, self._highest, self._frame_size = exponent, 1.0, frame_size(spec)
        self._envs, self._ring, self._device = np.arange(num_envs), capacity // num_envs, device
        self._reach = burn_in + self._stack  # how far before its start a sequence reads
        self._fields = [name for name in fields if name not in ("observation", "next_observation")]
        self._columns, self._packing = Columns(self._ring, num_envs, device=device), Packing(spec, "frame")
        self._slots: Arrays = {
            "time": np.zeros(self._columns.shape, np.int64),  # steps since the episode began
            "steps": np.zeros(self._columns.shape, np.int64),  # of the sequence that starts here
            "mass": np.zeros(self._columns.shape),  # its priority to the exponent, or 0 if there is none
        }
        self._head = np.full(num_envs, -1)
        """Each env's newest slot, counted without wrapping."""
        self._states: dict[int, Tensor] = {}
        """The actor's recurrent state before each burn-in, by flat slot."""
        self._unread: list[tuple[Tensor, Tensor]] = []
        self.correction = 0.0
        """The exponent of the importance weights."""

    def __len__(self) -> int:
        return int(np.minimum(self._head + 1, self._ring).sum())

    @property
    def can_sample(self) -> bool:
        return bool(self._slots["mass"].any())

    def _flat(self, slots: Array, envs: Array) -> Array:
        return np.asarray(slots % self._ring * len(self._envs) + envs)

    def _at(self, slots: Array, envs: Array) -> tuple[Tensor, Tensor]:
        return upload(slots % self._ring, self._device), upload(envs, self._device)

    def _open(self, envs: Array, time: Array | int) -> None:
        self._head[envs] += 1
        head = self._head[envs]
        self._slots["time"][head % self._ring, envs] = time
        self._slots["mass"][(head + self._reach) % self._ring, envs] = 0.0
        for slot in self._flat(head, envs).tolist():
            self._states.pop(slot, None)

    def _publish(self, env: int, steps: int) -> None:
        start = (self._head[env] - steps) % self._ring
        self._slots["steps"][start, env] = steps
        self._slots["mass"][start, env] = self._highest**self._exponent

    def add(self, chunk: TensorDict) -> None:
        """Store a chunk, [B, T], whose `state` is the actor's before each step."""
        self._read_priorities()
        self._blank_state = torch.zeros_like(chunk["state"][0, 0], device=self._device)
        for part in chunk.split((self._ring - 1) // 2, dim=1):  # so that no slot is written twice at once
            slots, opened = self._place(part)
            first_frames = part["observation"][*(upload(x, part["state"].device) for x in opened.nonzero())]
            frames = self._packing.pack(first_frames[..., -self._frame_size :])
            self._columns.write(self._at(slots[opened], opened.nonzero()[0]), frames)
            frames = self._packing.pack(part["next_observation"][..., -self._frame_size :])
            self._columns.write(self._at(slots + 1, self._envs[:, None]), frames, axes=2)
            fields = {name: part[name] for name in self._fields}
            self._columns.write(self._at(slots, self._envs[:, None]), fields, axes=2)

    def _place(self, chunk: TensorDict) -> tuple[Array, Array]:
        """Give each step its slot, and note the sequences. Return the slots, and which open an episode."""
        flags = torch.stack([chunk["is_first"], chunk["terminated"] | chunk["truncated"]])
        (opened, ended), states = flags.numpy(force=True), chunk["state"].to(self._device)
        opened[:, 0] |= self._head < 0
        slots = np.zeros(opened.shape, np.int64)
        for t in range(chunk.shape[1]):
            self._open(np.flatnonzero(opened[:, t]), 0)
            slots[:, t] = self._head
            time = self._slots["time"][self._head % self._ring, self._envs]
            for env in self._envs[(time + self._burn_in) % self._period == 0].tolist():
                self._states[int(self._flat(self._head[env], env))] = states[env, t].clone()
            time = time + 1
            self._open(self._envs, time)
            whole = (time >= self._length) & ((time - self._length) % self._period == 0)
            for env in self._envs[whole].tolist():
                self._publish(env, self._length)
            for env in self._envs[ended[:, t]].tolist():
                shortest = (time[env] - 1) % self._period + 1
                for steps in range(shortest, min(self._length, time[env] + 1), self._period):
                    self._publish(env, steps)
        return slots, opened

    def _gather(self, name: str, places: Tensor) -> Tensor:
        rows = self._columns[name].flatten(0, 1)
        return rows.index_select(0, places.flatten()).view(*places.shape, *rows.shape[1:])

    def _observations(self, slots: Array, envs: Array) -> Tensor:
        """Stack frames. An episode's first stands in for those before it."""
        time = self._slots["time"][slots % self._ring, envs]
        back = np.minimum(np.arange(self._stack)[::-1], time[..., None])
        places = upload(self._flat(slots[..., None] - back, envs[..., None]), self._device)
        return self._packing.unpack({x: self._gather(x, places).flatten(-2) for x in self._packing.names})

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw sequences by priority, each with its importance `weight`. The largest possible one is 1."""
        mass = self._slots["mass"].ravel()
        starts = np.flatnonzero(mass)
        total = mass[starts].cumsum()
        dice = torch.rand(shape, generator=generator, dtype=torch.float64).numpy().ravel()
        drawn = starts[np.searchsorted(total, dice * total[-1])]
        weight = (mass[drawn] / mass[starts].min()) ** -self.correction
        return self.read(drawn).set("weight", upload(weight.astype(np.float32), self._device)).view(shape)

    def read(self, starts: Array) -> TensorDict:
        """Return the sequences at some flat slots. Per-step entries are [N, burn_in + length + 1, ...].

        Each field is 0 outside the `valid` learning steps. `previous_<field>` has the step before, and is
        0 where `is_first`.
        """
        start, env = (part[:, None] for part in np.divmod(starts, len(self._envs)))
        steps, opens = self._slots["steps"][start, env], self._slots["time"][start, env] == 0
        offsets = np.arange(-self._burn_in, self._length + 1)
        slots = start + offsets.clip(np.where(opens, 0, -self._burn_in), steps)  # padding repeats an end
        known = {
            "valid": (offsets >= 0) & (offsets < steps),
            "is_first": self._slots["time"][slots % self._ring, env] == 0,
            "opens_episode": opens[:, 0],
            "slot": starts,
        }
        batch = {name: upload(values, self._device) for name, values in known.items()}
        batch["observation"] = self._observations(slots, env)
        places = upload(self._flat(np.stack([slots, slots - 1]), env), self._device)
        unwanted = torch.stack([~batch["valid"], batch["is_first"]])
        for name in self._fields:
            values = self._gather(name, places)
            mask = unwanted.view(*places.shape, *[1] * (values.ndim - places.ndim))
            batch[name], batch[f"previous_{name}"] = values.masked_fill_(mask, 0).unbind()
        keys = zip(self._flat(start - self._burn_in, env)[:, 0].tolist(), opens[:, 0], strict=True)
        batch["state"] = torch.stack([self._blank_state if new else self._states[key] for key, new in keys])
        return TensorDict(batch, batch_size=[len(starts)])

    def prioritize(self, starts: Tensor, priorities: Tensor) -> None:
        """Set new priorities. Those on a device take effect with the next chunk, so that no update waits."""
        self._unread.append((starts, priorities))
        if priorities.is_cpu:
            self._read_priorities()

    def _read_priorities(self) -> None:
        if self._unread:
            starts, given = (torch.cat(parts).numpy(force=True) for parts in zip(*self._unread, strict=True))
            priorities = np.nan_to_num(given.astype(float)).clip(_MIN_PRIORITY, 1e30)
            self._slots["mass"].ravel()[starts] = priorities**self._exponent
            self._highest, self._unread = max(self._highest, float(priorities.max())), []

    def recent(self, count: int, within: int, generator: torch.Generator) -> TensorDict:
        """Draw single transitions uniformly from about the newest `within`."""
        depth = min(max(2, within // len(self._envs)), self._ring - self._stack - 1, self._head.min())
        reached = self._head - np.arange(depth)[:, None]
        steps, envs = np.nonzero(self._slots["time"][reached % self._ring, self._envs])
        chosen = torch.randint(len(envs), (count,), generator=generator).numpy()
        slots, envs = reached[steps[chosen], envs[chosen]], envs[chosen]
        rows = {
            "observation": self._observations(slots - 1, envs),
            "action": self._columns["action"][self._at(slots - 1, envs)],
            "next_observation": self._observations(slots, envs),
        }
        return TensorDict(rows, batch_size=[count])

    def state_dict(self) -> dict[str, Any]:
        self._read_priorities()
        filled, states = self._head.max() + 1, list(self._states.values())
        known = {name: torch.from_numpy(values[:filled]) for name, values in self._slots.items()}
        return {
            "slots": known | self._columns.saved(filled),
            "head": self._head.tolist(),
            "highest": self._highest,
            "state_slots": list(self._states),
            "states": torch.stack(states).cpu() if states else torch.zeros(0),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        slots = dict(state["slots"])
        for name, own in self._slots.items():
            values = slots.pop(name).numpy()
            own[: len(values)] = values
        self._columns.restore({name: values for name, values in slots.items() if len(values)})
        self._head, self._highest = np.array(state["head"]), state["highest"]
        states = (each.clone() for each in state["states"].to(self._device))
        self._states = dict(zip(state["state_slots"], states, strict=True))
