"""An `.npz` file: one episode, or many in flat arrays, as D4RL has them. Nothing is unpickled."""

import dataclasses
import itertools
import math
import zipfile
from pathlib import Path

import numpy as np

from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.memory import available_memory
from rollforge.common.migrations.formats import migrate
from rollforge.datamodules.demonstrations.episode import Demonstration, checked
from rollforge.envs.base import Array

_ENDS = ("terminals", "timeouts", "terminations", "truncations", "terminated", "truncated", "dones")
_STARTS = "episode_starts"
_READ = ("format", "observations", "rewards", "actions", _STARTS, *_ENDS)


def read_npz(path: Path) -> list[Demonstration]:
    """Return a file's one episode under the file's name, or its several as `name-0`, `name-1` and so on."""
    try:
        arrays, fault = _read_arrays(path)
        arrays = migrate("episode", arrays | {"format": int(arrays.get("format", 1))}, path)
        steps = checked(
            path.stem, str(path), arrays["observations"], arrays.get("rewards"), arrays.get("actions")
        )
        return _split(dataclasses.replace(steps, action_fault=fault or steps.action_fault), arrays, path)
    except MemoryError as error:
        raise RollforgeError(f"{path} is too large for the memory that is free") from error
    except RollforgeError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy raise whatever the damage leads to
        raise RollforgeError(f"{path} is damaged, or is not an .npz file ({_first_line(error)})") from error


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


def _read_arrays(path: Path) -> tuple[dict[str, Array], str]:
    """Return the arrays, and why the actions are not among them if they cannot be read."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        require(
            "observations" in entries, f"{path} has no array named observations, only {', '.join(entries)}"
        )
        wanted = {name: entries[name] for name in _READ if name in entries}
        fault = ""
        try:
            if "actions" in wanted:
                _bytes_needed(archive, wanted["actions"], path)
        except RollforgeError as error:
            fault = str(error)
            del wanted["actions"]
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


def _split(steps: Demonstration, arrays: dict[str, Array], path: Path) -> list[Demonstration]:
    """Cut the steps where the file says that episodes end."""
    cuts = {0}
    for name in (name for name in (*_ENDS, _STARTS) if name in arrays and arrays[name].ndim):
        flags = arrays[name].ravel()
        require(
            abs(len(flags) - len(steps)) <= 1 and np.isin(flags, (0, 1)).all(),
            f"{path} has {len(steps):,} steps, so its {name} must be as many values of true or false",
        )
        marked = np.flatnonzero(flags)
        cuts |= {*marked.tolist(), len(steps)} if name == _STARTS else set((marked + 1).tolist())
    bounds = sorted({min(cut, len(steps)) for cut in cuts})
    if bounds in ([0], [0, len(steps)]):
        return [steps]
    if bounds[-1] < len(steps):  # its return would rank it too low
        log.info(f"The last {len(steps) - bounds[-1]:,} steps of {path} end no episode, and are left out.")
    return [
        Demonstration(
            f"{steps.name}-{number}",
            steps.observations[start:end],
            rewards=None if steps.rewards is None else steps.rewards[start:end],
            actions=None if steps.actions is None else steps.actions[start:end],
            action_fault=steps.action_fault,
        )
        for number, (start, end) in enumerate(itertools.pairwise(bounds))
    ]
