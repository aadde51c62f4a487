"""An `.npz` file: one episode, or many in flat arrays. Nothing is unpickled."""

import math
import zipfile
from pathlib import Path

import numpy as np

from rollforge.common.errors import RollforgeError, require
from rollforge.common.memory import available_memory
from rollforge.common.migrations.formats import current_version, migrate
from rollforge.datamodules.demonstrations.flat import FlatEpisodes, flat_episodes, our_names
from rollforge.envs.base import Array
from rollforge.envs.spaces.codec import Codec


def read_npz(path: Path, codec: Codec | None, transitions: bool = False) -> FlatEpisodes:
    arrays, fault = _read_arrays(path, codec, transitions)
    version = int(arrays.get("format", current_version("episode")))  # only our own files have one
    return flat_episodes(migrate("episode", arrays | {"format": version}, path), path, codec, fault)


def _read_arrays(path: Path, codec: Codec | None, transitions: bool) -> tuple[dict[str, Array], str]:
    """Return the arrays by our names, and why the actions are not among them if they cannot be read."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        names = our_names(list(entries), codec, transitions, path)
        wanted = {ours: entries[theirs] for ours, theirs in names.items()}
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
