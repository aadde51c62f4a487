"""Many episodes in flat arrays, as D4RL has them: the arrays' names, and the ends. `E` episodes."""

import dataclasses
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rollforge.common.errors import require
from rollforge.datamodules.demonstrations.arrays import Arrays, array_names, codec_of, episode_of
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import Array
from rollforge.envs.spaces.codec import Codec

FIELDS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "action_mask": ("action_mask", "action_masks", "infos.action_mask", "info.action_mask"),
}
"""The names that recorders give each array. The first of them that a file has counts."""
TERMINALS = ("terminals", "terminal", "terminations", "terminated", "is_terminal")
TIMEOUTS = ("timeouts", "timeout", "truncations", "truncated")
DONES = ("dones", "done")
STARTS = ("episode_starts", "episode_start", "is_first")
NUMBERS = ("episode_index", "episode_ids", "episode_id", "episode")
_MARKS = (*TERMINALS, *TIMEOUTS, *DONES, "is_last", *STARTS, *NUMBERS)


@dataclass(frozen=True)
class FlatEpisodes:
    """The episodes of one file, one after another. However many they are, they take no memory to speak of."""

    steps: Demonstration
    """All of the steps. Their `next_observations` hold across an episode's end only if `has_finals`."""
    codec: Codec
    """What they were read by."""
    origin: str
    ends: Array
    """[E], the step before which each episode has ended."""
    terminated: Array
    """[E], whether the task is known to have ended."""
    done: Array
    """[E], whether the file marks the end without telling a termination from a time limit."""
    has_finals: bool = False
    """Whether the observation after the last step of every episode is known."""
    unfinished: bool = False
    """Whether the file marks the ends of other episodes, but none for its last."""
    rows: Array | None = None
    """[T], the file's row for each step, if that is not the step's own index."""
    columns: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """A table's name for each entry of its `observations` and `actions`."""

    def split(self) -> list[Demonstration]:
        """Return one episode under the file's name, or several as `name-0`, `name-1` and so on."""
        episodes = []
        for number, (start, end) in enumerate(itertools.pairwise([0, *self.ends.tolist()])):
            name = f"{self.steps.name}-{number}" if len(self.ends) > 1 else self.steps.name
            episode = self.steps.excerpt(name, start, end)
            is_last = end == len(self.steps)
            episodes.append(
                dataclasses.replace(
                    episode,
                    next_observations=episode.next_observations if self.has_finals or is_last else None,
                    terminated=bool(self.terminated[number]),
                    unfinished=self.unfinished and is_last,
                )
            )
        return episodes


def _plain(name: str) -> str:
    return name.lower().replace("/", ".")


def is_part_of(name: str, whole: str) -> bool:
    return f"{_plain(name)}.".startswith(f"{whole}.")


def our_names(theirs: list[str], codec: Codec | None, transitions: bool, path: Path) -> dict[str, str]:
    """Return the file's name for each array that is read. Next observations are only for `transitions`."""
    plain = {_plain(name): name for name in theirs}
    found = {name: plain[name] for name in ("format", *_MARKS) if name in plain}
    spaces = {"observations": codec.observation_space, "actions": codec.action_space} if codec else {}
    if codec:
        spaces["next_observations"] = codec.observation_space
    for field, aliases in FIELDS.items():
        if field == "next_observations" and not transitions:
            continue
        parts = array_names(spaces[field], field) if field in spaces else []
        keys = [part.partition(".")[2] for part in parts if field != "next_observations"]
        if keys and all(key in theirs for key in keys):  # as `savez(**observations)` names them
            found |= zip(parts, keys, strict=True)
            continue
        spelled = {_plain(part): part for part in parts} | {part: part for part in parts}
        for alias in aliases:
            own = {
                field + name[len(alias) :].replace("/", "."): name
                for name in theirs
                if is_part_of(name, alias)
            }
            found |= {spelled.get(name, spelled.get(_plain(name), name)): x for name, x in own.items()}
            if own:
                break
    require(
        any(is_part_of(name, "observations") for name in found),
        f"{path} has no array named observations, only {', '.join(theirs)}",
    )
    return found


def _last_steps(name: str, marks: Array, steps: int, path: Path) -> Array:
    """Return whether an array says of each step that it ends an episode, [T]."""
    fits = abs(len(marks) - steps) <= 1
    if name in NUMBERS:
        require(fits, f"{path} has {steps:,} steps, so its {name} must be as many numbers")
        marked = np.flatnonzero(marks[1:] != marks[:-1])
    else:
        require(
            fits and ((marks == 0) | (marks == 1)).all(),
            f"{path} has {steps:,} steps, so its {name} must be as many values of true or false",
        )
        marked = np.flatnonzero(marks[1:] if name in STARTS else marks)
    is_last = np.zeros(steps, bool)
    is_last[np.minimum(marked, steps - 1)] = True
    is_last[-1] |= name in (*STARTS, *NUMBERS)
    return is_last


def flat_episodes(arrays: Arrays, path: Path, codec: Codec | None, action_fault: str = "") -> FlatEpisodes:
    """Return the episodes in a file's arrays, which have our names, or refuse them."""
    codec = codec or codec_of(arrays)
    steps = episode_of(path.stem, str(path), arrays, codec)
    names = [name for name in _MARKS if name in arrays and arrays[name].ndim]
    marks = {name: _last_steps(name, arrays[name].ravel(), len(steps), path) for name in names}

    def marked(kinds: tuple[str, ...]) -> Array:
        own = [marks[name] for name in kinds if name in marks]
        return np.asarray(np.any([np.zeros(len(steps), bool), *own], axis=0))

    is_last = marked(_MARKS)
    last = np.append(np.flatnonzero(is_last[:-1]), len(steps) - 1)
    is_explained = marked(TIMEOUTS)[last] | any(name in marks for name in TERMINALS)
    return FlatEpisodes(
        dataclasses.replace(steps, action_fault=action_fault or steps.action_fault),
        codec,
        str(path),
        ends=last + 1,
        terminated=marked(TERMINALS)[last],
        done=marked(DONES)[last] & ~is_explained,
        has_finals=any(is_part_of(name, "next_observations") for name in arrays),
        unfinished=len(last) > 1 and not is_last[-1],
    )
