"""An `.npz` file: one episode, or many in flat arrays, as D4RL has them. Nothing is unpickled."""

import dataclasses
import itertools
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.common.errors import RollforgeError, require
from rollforge.common.memory import available_memory
from rollforge.common.migrations.formats import current_version, migrate
from rollforge.datamodules.demonstrations.arrays import array_names, episode_of
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import Array
from rollforge.envs.spaces.codec import Codec

_FIELDS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "action_mask": ("action_mask", "action_masks", "infos.action_mask", "info.action_mask"),
}
"""The names that recorders give each array. The first of them that a file has counts."""
_TERMINALS = ("terminals", "terminal", "terminations", "terminated", "is_terminal")
_TIMEOUTS = ("timeouts", "timeout", "truncations", "truncated")
_DONES = ("dones", "done")
_ENDS = (*_TERMINALS, *_TIMEOUTS, *_DONES, "is_last")
_STARTS = ("episode_starts", "episode_start", "is_first")
_NUMBERS = ("episode_index", "episode_ids", "episode_id")


def read_npz(path: Path, codec: Codec | None, transitions: bool = False) -> list[Demonstration]:
    """Return a file's one episode under the file's name, or its several as `name-0`, `name-1` and so on.

    An array of next observations is read only for `transitions`.
    """
    try:
        arrays, fault = _read_arrays(path, codec, transitions)
        version = int(arrays.get("format", current_version("episode")))  # only our own files have one
        fields = migrate("episode", arrays | {"format": version}, path)
        steps = episode_of(path.stem, str(path), fields, codec)
        return _split(dataclasses.replace(steps, action_fault=fault or steps.action_fault), arrays, path)
    except MemoryError as error:
        raise RollforgeError(f"{path} is too large for the memory that is free") from error
    except RollforgeError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise whatever the damage leads to
        raise RollforgeError(f"{path} is damaged, or is not an .npz file ({_first_line(error)})") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _plain(name: str) -> str:
    return name.lower().replace("/", ".")


def _our_names(theirs: list[str], codec: Codec | None) -> dict[str, str]:
    """Return the file's name for each array that is read."""
    plain = {_plain(name): name for name in theirs}
    found = {name: plain[name] for name in ("format", *_ENDS, *_STARTS, *_NUMBERS) if name in plain}
    spaces = {"observations": codec.observation_space, "actions": codec.action_space} if codec else {}
    if codec:
        spaces["next_observations"] = codec.observation_space
    for field, aliases in _FIELDS.items():
        parts = array_names(spaces[field], field) if field in spaces else []
        keys = [part.partition(".")[2] for part in parts if field != "next_observations"]
        if keys and all(key in theirs for key in keys):  # as `savez(**observations)` names them
            found |= zip(parts, keys, strict=True)
            continue
        spelled = {_plain(part): part for part in parts} | {part: part for part in parts}
        for alias in aliases:
            own = {field + name[len(alias) :]: name for name in theirs if _is_part_of(name, alias)}
            found |= {spelled.get(name, spelled.get(_plain(name), name)): x for name, x in own.items()}
            if own:
                break
    return found


def _is_part_of(name: str, whole: str) -> bool:
    return f"{_plain(name)}.".startswith(f"{whole}.")


def _read_arrays(path: Path, codec: Codec | None, transitions: bool) -> tuple[dict[str, Array], str]:
    """Return the arrays by our names, and why the actions are not among them if they cannot be read."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        wanted = {ours: entries[theirs] for ours, theirs in _our_names(list(entries), codec).items()}
        if not transitions:
            wanted = {name: x for name, x in wanted.items() if not _is_part_of(name, "next_observations")}
        require(
            any(_is_part_of(name, "observations") for name in wanted),
            f"{path} has no array named observations, only {', '.join(entries)}",
        )
        fault, of_actions = "", [name for name in wanted if name.startswith("action")]
        try:
            for name in of_actions:
                _bytes_needed(archive, wanted[name], path)
        except RollforgeError as error:
            fault = str(error)
            wanted = {name: entry for name, entry in wanted.items() if name not in of_actions}
        size = sum(_bytes_needed(archive, entry, path) for entry in wanted.values())
        require(size <= available_memory(), f"{path} needs {size / 1e9:,.1f} GB, more memory than is free")
        return {
            name: np.lib.format.read_array(archive.open(entry), allow_pickle=False)
            for name, entry in wanted.items()
        }, fault


def _bytes_needed(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> int:
    """Check an array by its header alone, and return the memory for it and a float32 copy."""
    with archive.open(entry) as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    name, count = entry.filename.removesuffix(".npy"), math.prod(shape)
    require(not dtype.hasobject, f"{path} holds pickled objects as {name}, and only plain arrays are read")
    require(dtype.kind in "biuf", f"{path} holds {dtype} as {name}, where real numbers are needed")
    require(
        count * dtype.itemsize <= entry.file_size,
        f"{path} is damaged: {name} claims the shape {shape}, but has only {entry.file_size:,} bytes",
    )
    return count * (dtype.itemsize + 4)


def _cuts(name: str, marks: Array, steps: int, path: Path) -> list[int]:
    """Return the steps before which an array says that an episode has ended."""
    fits = abs(len(marks) - steps) <= 1
    if name in _NUMBERS:
        require(fits, f"{path} has {steps:,} steps, so its {name} must be as many numbers")
        return [*(np.flatnonzero(np.diff(marks)) + 1).tolist(), steps]
    require(
        fits and np.isin(marks, (0, 1)).all(),
        f"{path} has {steps:,} steps, so its {name} must be as many values of true or false",
    )
    marked: list[int] = np.flatnonzero(marks).tolist()
    return [*marked, steps] if name in _STARTS else [step + 1 for step in marked]


def _split(steps: Demonstration, arrays: dict[str, Array], path: Path) -> list[Demonstration]:
    """Cut the steps where the file says that episodes end."""
    names = [name for name in (*_ENDS, *_STARTS, *_NUMBERS) if name in arrays and arrays[name].ndim]
    cuts = {min(cut, len(steps)) for x in names for cut in _cuts(x, arrays[x].ravel(), len(steps), path)}
    bounds = sorted({0, *cuts, len(steps)})

    def is_marked(kinds: tuple[str, ...], end: int) -> bool:
        marks = (arrays[name].ravel() for name in kinds if name in names)
        return any(each[end - 1 : None if end == len(steps) else end].any() for each in marks)

    episodes = []
    for number, (start, end) in enumerate(itertools.pairwise(bounds)):
        episode = steps.excerpt(f"{steps.name}-{number}", start, end) if len(bounds) > 2 else steps
        has_final = end == len(steps) or any(_is_part_of(name, "next_observations") for name in arrays)
        is_explained = is_marked(_TIMEOUTS, end) or any(name in names for name in _TERMINALS)
        ending: dict[str, Any] = {
            "next_observations": episode.next_observations if has_final else None,
            "terminated": is_marked(_TERMINALS, end),
            "done": is_marked(_DONES, end) and not is_explained,
            "unfinished": len(bounds) > 2 and end not in cuts,
        }
        episodes.append(dataclasses.replace(episode, **ending))
    return episodes
