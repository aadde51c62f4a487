"""Recorded episodes as transitions, which prior data and offline learning share. `N` steps."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common.errors import require
from rollforge.datamodules.dataset import fingerprint_of
from rollforge.datamodules.demonstrations.episode import recorded_masks, with_checked_actions
from rollforge.datamodules.demonstrations.flat import FlatEpisodes
from rollforge.datamodules.protocols import Arrays
from rollforge.envs.base import Array, EnvSpec

_BLOCK_STEPS = 65_536


class Recording:
    """Transitions that were read from files. Each observation is held once.

    Args:
        files: What `read_files` has returned. The list is emptied, so that its memory can be freed.
        spec: The env's, as the algorithm reads it.
        to_raw: Turns the env's actions into the policy's.
        needs_final_observations: Whether even a step that terminates is of no use without the state after it.
    """

    def __init__(
        self,
        files: list[FlatEpisodes],
        spec: EnvSpec,
        to_raw: Callable[[Array], Array],
        needs_final_observations: bool = False,
    ) -> None:
        self._spec = spec
        self._starts = np.cumsum([0, *(len(each.steps) for each in files)])
        self._places = [(each.origin, each.rows) for each in files]
        self.ends = np.concatenate([start + x.ends for start, x in zip(self._starts, files, strict=False)])
        """The step before which each episode has ended."""
        self._fields = _joined(_fields_of_all(files, spec, needs_final_observations))
        for block in np.array_split(self._fields["action"], 1 + self._starts[-1] // _BLOCK_STEPS):
            block[:] = to_raw(block)
        self.fingerprint = fingerprint_of(self._fields.values())
        self._finals = self._fields.pop("final_observation")
        self._last_steps = np.flatnonzero(self._fields["is_last"])
        self.usable = self._fields.pop("usable")
        """[N], whether a step's target can be known."""
        self.size = int(self.usable.sum())
        require(self.size, f"no step in {self._places[0][0]} has a next observation to learn from")

    @property
    def first_observations(self) -> Array:
        return self._fields["observation"].take(np.append(0, self.ends[:-1]), 0)

    def place_of(self, step: int) -> tuple[str, int]:
        """Return the file that a step came from, and its row there."""
        index = int(np.searchsorted(self._starts, step, "right")) - 1
        (origin, rows), within = self._places[index], step - self._starts[index]
        return origin, int(within if rows is None else rows[within])

    def take(self, steps: Array) -> TensorDict:
        """Return the transitions of some steps, as a copy."""
        rows = {name: values.take(steps, 0) for name, values in self._fields.items()}
        is_last = rows.pop("is_last")
        reached = self._fields["observation"].take(steps + 1, 0, mode="clip")
        reached[is_last] = self._finals[np.searchsorted(self._last_steps, steps[is_last])]
        rows["next_observation"] = reached
        rows["truncated"] = is_last & ~rows["terminated"]
        rows["is_first"] = self._fields["is_last"][steps - 1]
        if self._spec.mask_groups:
            rows["next_action_mask"] = self._spec.mask_in(reached)
        elif self._spec.action_mask:
            following = self._fields["action_mask"].take(steps + 1, 0, mode="clip")
            rows["next_action_mask"] = following | is_last[..., None]
        return TensorDict({name: torch.from_numpy(values) for name, values in rows.items()}, steps.shape)

    def take_chunks(self, longest: int | None = None) -> Iterator[TensorDict]:
        """Give up the steps, as chunks of [1, T] that are each one episode of at most `longest` steps."""
        for start, last in zip(np.append(0, self._last_steps + 1), self._last_steps, strict=False):
            steps = np.arange(start, last + self.usable[last])[None]
            for first in range(0, steps.size, longest or steps.size or 1):
                chunk = self.take(steps[:, first : first + (longest or steps.size)])
                chunk["is_first"][0, 0] = True
                chunk["truncated"][0, -1] = ~chunk["terminated"][0, -1]
                yield chunk
        self._fields.clear()


def _time_limit(files: list[FlatEpisodes]) -> float:
    """Guess a time limit that no env states: the greatest length, if it is no single episode's chance."""
    lengths = np.concatenate([np.diff(each.ends, prepend=0) for each in files])
    longest = lengths.max()
    return float(longest) if longest > 1 and (lengths == longest).sum() >= min(2, len(lengths)) else np.inf


def _fields_of_all(files: list[FlatEpisodes], spec: EnvSpec, needs_final: bool) -> list[Arrays]:
    limit = spec.max_episode_steps or _time_limit(files)
    checked = with_checked_actions([each.steps for each in files], spec)
    fields = [
        _fields_of(dataclasses.replace(each, steps=steps), spec, limit, needs_final)
        for each, steps in zip(files, checked, strict=True)
    ]
    files.clear()
    return fields


def _fields_of(file: FlatEpisodes, spec: EnvSpec, limit: float, needs_final: bool) -> Arrays:
    """Return a file's steps. An episode is also cut wherever a step does not begin where the last ended."""
    steps, last = file.steps, file.ends - 1
    require(steps.rewards is not None, f"{file.origin} has no array named rewards")
    assert steps.rewards is not None and steps.actions is not None
    observations, reached = steps.observations, steps.next_observations
    terminated, is_last, is_known = (np.zeros(len(steps), bool) for _ in range(3))
    terminated[last] = file.terminated | (file.done & (np.diff(file.ends, prepend=0) < limit))
    is_last[last] = True
    if reached is not None and file.has_finals:
        is_last[:-1] |= (reached[:-1] != observations[1:]).any(1)
        is_known[:] = True
    is_known[-1] = reached is not None
    finals = observations[is_last]
    if reached is not None:
        finals[is_known[is_last]] = reached[is_last & is_known]
    require(np.isfinite(finals).all(), f"the final observation of {file.origin} is NaN or infinite")
    fields = {
        "observation": observations,
        "action": steps.actions,
        "reward": steps.rewards,
        "terminated": terminated,
        "is_last": is_last,
        "usable": ~is_last | is_known | (terminated & (not needs_final)),
        "final_observation": finals,
    }
    if spec.action_mask:
        fields["action_mask"] = recorded_masks(steps, spec)
    return fields


def _joined(parts: list[Arrays]) -> Arrays:
    """Concatenate each field, and let go of each part as soon as it has been copied."""
    if len(parts) == 1:
        return parts[0]
    joined = {}
    for name, like in ((name, parts[0][name][:0].copy()) for name in [*parts[0]]):
        ends = np.cumsum([len(each[name]) for each in parts])
        joined[name] = np.empty((ends[-1], *like.shape[1:]), like.dtype)
        for part, end in zip(parts, ends, strict=True):
            joined[name][end - len(part[name]) : end] = part[name]
            del part[name]
    return joined
