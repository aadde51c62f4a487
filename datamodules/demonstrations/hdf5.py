"""An HDF5 file of flat arrays, as D4RL's are."""

from pathlib import Path
from typing import Any

from rollforge.common.errors import require, require_extra
from rollforge.common.memory import available_memory
from rollforge.datamodules.demonstrations.flat import FlatEpisodes, flat_episodes, our_names
from rollforge.envs.spaces.codec import Codec


def read_hdf5(path: Path, codec: Codec | None, transitions: bool) -> FlatEpisodes:
    require_extra("data", "h5py", str(path))
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)  # which follows no link to another file
        names = [name for name in names if isinstance(file[name], h5py.Dataset)]
        wanted = {ours: file[theirs] for ours, theirs in our_names(names, codec, transitions, path).items()}
        size = sum(_bytes_needed(each, path) for each in wanted.values())
        require(size <= available_memory(), f"{path} needs {size / 1e9:,.1f} GB, more memory than is free")
        arrays = {name: each[...] for name, each in wanted.items()}
    return flat_episodes(arrays, path, codec)


def _bytes_needed(dataset: Any, path: Path) -> int:
    """Check an array without reading it, and return the memory for it and a float32 copy."""
    name, dtype = dataset.name.lstrip("/"), dataset.dtype
    require(dtype.kind in "biuf", f"{path} holds {dtype} as {name}, where real numbers are needed")
    require(not (dataset.external or dataset.is_virtual), f"{path} keeps {name} in another file: copy it in")
    return int(dataset.size * (dtype.itemsize + 4))
