"""Prioritised replay of sequences that share their frames. `B` envs, `N` sequences."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.datamodules.protocols import Arrays
from rollforge.envs.base import Array, EnvSpec

_STEP_FIELDS = {
    "action": np.int64,
    "arm": np.int64,
    "reward": np.float32,
    "bonus": np.float32,
    "terminated": bool,
}
_MIN_PRIORITY = 1e-6


def frame_size(spec: EnvSpec) -> int:
    return spec.observation_size // spec.stacked_frames


class SequenceBuffer:
    """One ring of slots per env. A slot holds a state's newest frame, and the step taken from it.

    An episode of n steps takes n + 1 slots. A sequence is `length` learning steps, and one starts
    at every `period`-th step of an episode. It is drawn with the `burn_in` steps before it, and the
    state after it. It never crosses an episode's end; one that opens its episode has no burn-in.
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
    ) -> None:
        self._stack, self._burn_in, self._length, self._period = spec.stacked_frames, burn_in, length, period
        self._exponent, self._highest = exponent, 1.0
        self._envs, self._ring = np.arange(num_envs), capacity // num_envs
        self._reach = burn_in + self._stack  # how far before its start a sequence reads
        shape = (self._ring, num_envs)
        self._slots: Arrays = {
            "frame": np.zeros((*shape, frame_size(spec)), np.uint8 if spec.image_shape else np.float32),
            "time": np.zeros(shape, np.int64),  # steps since the episode began
            "steps": np.zeros(shape, np.int64),  # of the sequence that starts here
            "mass": np.zeros(shape),  # its priority to the exponent, or 0 if there is none
            **{name: np.zeros(shape, kind) for name, kind in _STEP_FIELDS.items()},
        }
        self._head = np.full(num_envs, -1)
        """Each env's newest slot, counted without wrapping."""
        self._states: dict[int, Array] = {}
        """The actor's recurrent state before each burn-in, by flat slot."""

    @property
    def stored_steps(self) -> int:
        return int(np.minimum(self._head + 1, self._ring).sum())

    def __len__(self) -> int:
        """Return the number of sequences that can be drawn."""
        return int(np.count_nonzero(self._slots["mass"]))

    def _flat(self, slots: Array, envs: Array) -> Array:
        return np.asarray(slots % self._ring * len(self._envs) + envs)

    def _open(self, envs: Array, observation: Array, time: Array | int) -> None:
        self._head[envs] += 1
        head, slots = self._head[envs], self._slots
        slots["frame"][head % self._ring, envs] = observation[envs, -slots["frame"].shape[-1] :]
        slots["time"][head % self._ring, envs] = time
        slots["mass"][(head + self._reach) % self._ring, envs] = 0.0
        for slot in self._flat(head, envs).tolist():
            self._states.pop(slot, None)

    def _publish(self, env: int, steps: int) -> None:
        start = (self._head[env] - steps) % self._ring
        self._slots["steps"][start, env], self._slots["mass"][start, env] = (
            steps,
            self._highest**self._exponent,
        )

    def extend(self, chunk: TensorDict) -> None:
        """Store a chunk, [B, T], whose `state` is the actor's before each step."""
        rows: Arrays = {name: values.cpu().numpy() for name, values in chunk.items()}
        rows.setdefault("bonus", np.zeros_like(rows["reward"]))
        self._state_shape = rows["state"].shape[2:]
        for t in range(chunk.shape[1]):
            self._open(
                np.flatnonzero(rows["is_first"][:, t] | (self._head < 0)), rows["observation"][:, t], 0
            )
            here = self._head % self._ring, self._envs
            for name in _STEP_FIELDS:
                self._slots[name][here] = rows[name][:, t]
            time = self._slots["time"][here]
            for env in self._envs[(time + self._burn_in) % self._period == 0].tolist():
                self._states[int(self._flat(self._head[env], env))] = rows["state"][env, t].copy()
            time = time + 1
            self._open(self._envs, rows["next_observation"][:, t], time)
            whole = (time >= self._length) & ((time - self._length) % self._period == 0)
            for env in self._envs[whole].tolist():
                self._publish(env, self._length)
            for env in self._envs[rows["terminated"][:, t] | rows["truncated"][:, t]].tolist():
                for steps in range(
                    (time[env] - 1) % self._period + 1, min(self._length, time[env] + 1), self._period
                ):
                    self._publish(env, steps)

    def _observations(self, slots: Array, envs: Array) -> Array:
        """Stack frames. An episode's first stands in for those before it."""
        back = np.minimum(
            np.arange(self._stack)[::-1], self._slots["time"][slots % self._ring, envs][..., None]
        )
        frames: Array = self._slots["frame"][(slots[..., None] - back) % self._ring, envs[..., None]]
        return frames.reshape(*slots.shape, -1)

    def sample(self, count: int, correction: float, generator: torch.Generator) -> TensorDict:
        """Draw by priority. `correction` is the exponent of the importance weights, whose largest is 1."""
        mass = self._slots["mass"].ravel()
        starts = np.flatnonzero(mass)
        total = mass[starts].cumsum()
        dice = torch.rand(count, generator=generator, dtype=torch.float64).numpy()
        drawn = starts[np.searchsorted(total, dice * total[-1])]
        batch = self.read(drawn)
        batch["weight"] = torch.from_numpy((mass[drawn] / mass[starts].min()) ** -correction).float()
        return batch

    def read(self, starts: Array) -> TensorDict:
        """Return the sequences at some flat slots. Per-step entries are [N, burn_in + length + 1, ...]."""
        start, env = (part[:, None] for part in np.divmod(starts, len(self._envs)))
        steps, opens = self._slots["steps"][start, env], self._slots["time"][start, env] == 0
        offsets = np.arange(-self._burn_in, self._length + 1)
        slots = start + offsets.clip(np.where(opens, 0, -self._burn_in), steps)  # padding repeats an end
        valid, first = (offsets >= 0) & (offsets < steps), self._slots["time"][slots % self._ring, env] == 0
        batch = {"observation": self._observations(slots, env), "valid": valid}
        for name in ("action", "reward", "bonus", "terminated"):
            values = self._slots[name][slots % self._ring, env]
            batch[name] = np.where(valid, values, np.zeros_like(values))
        for name, none in (("action", -1), ("reward", 0), ("bonus", 0)):
            batch[f"previous_{name}"] = np.where(
                first, none, self._slots[name][(slots - 1) % self._ring, env]
            )
        blank = np.zeros(self._state_shape, np.float32)
        keys = zip(self._flat(start - self._burn_in, env)[:, 0].tolist(), opens[:, 0], strict=True)
        batch["state"] = np.stack([blank if opening else self._states[key] for key, opening in keys])
        batch |= {"arm": self._slots["arm"][start, env][:, 0], "opens_episode": opens[:, 0], "slot": starts}
        return TensorDict({name: torch.from_numpy(x) for name, x in batch.items()}, batch_size=[len(starts)])

    def prioritize(self, starts: Array, priorities: Array) -> None:
        priorities = np.nan_to_num(priorities.astype(float)).clip(_MIN_PRIORITY, 1e30)
        self._slots["mass"].ravel()[starts] = priorities**self._exponent
        self._highest = max(self._highest, float(priorities.max()))

    def recent(self, count: int, within: int, generator: torch.Generator) -> TensorDict:
        """Draw single transitions uniformly from about the newest `within`."""
        depth = min(max(2, within // len(self._envs)), self._ring - self._stack - 1, self._head.min())
        reached = self._head - np.arange(depth)[:, None]
        steps, envs = np.nonzero(self._slots["time"][reached % self._ring, self._envs])
        chosen = torch.randint(len(envs), (count,), generator=generator).numpy()
        slots, envs = reached[steps[chosen], envs[chosen]], envs[chosen]
        rows = {
            "observation": self._observations(slots - 1, envs),
            "action": self._slots["action"][(slots - 1) % self._ring, envs],
            "next_observation": self._observations(slots, envs),
        }
        return TensorDict({name: torch.from_numpy(x) for name, x in rows.items()}, batch_size=[count])

    def state_dict(self) -> dict[str, Any]:
        filled = self._head.max() + 1
        return {
            "slots": {name: torch.from_numpy(values[:filled]) for name, values in self._slots.items()},
            "head": self._head.tolist(),
            "highest": self._highest,
            "state_slots": list(self._states),
            "states": torch.from_numpy(np.array(list(self._states.values()), np.float32)),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, values in state["slots"].items():
            self._slots[name][: len(values)] = values.numpy()
        self._head, self._highest = np.array(state["head"]), state["highest"]
        self._states = dict(zip(state["state_slots"], map(np.copy, state["states"].numpy()), strict=True))
