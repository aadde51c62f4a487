"""A Minari dataset, with the parts of its observations matched to the env's by name."""

import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.files import read_text
from rollforge.datamodules.demonstrations.episode import Demonstration, checked
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space, named_leaves

_METADATA_MEGABYTES = 100


def folder_of_id(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets")) / dataset_id


def data_folder(folder: Path) -> Path | None:
    """Return where a dataset's files are, if the folder is one."""
    return next((each for each in (folder / "data", folder) if (each / "metadata.json").exists()), None)


def read_minari(folder: Path, env_space: Space | None) -> Iterator[Demonstration]:
    """Yield the episodes, each observation flattened as one of `env_space` would be."""
    try:
        metadata = json.loads(read_text(folder / "metadata.json", _METADATA_MEGABYTES))
        require(
            "observation_space" in metadata and "action_space" in metadata,
            f"{folder} does not store its spaces, and Minari would run the code of its env to find them",
        )
        import minari

        dataset = minari.MinariDataset(folder)
        recorded = _in_recorded_order(dataset.observation_space, json.loads(metadata["observation_space"]))
        codec = Codec(_matched(recorded, env_space, folder), dataset.action_space)
        for episode in dataset.iterate_episodes():
            steps = (_at(episode.observations, t) for t in range(len(episode.rewards)))
            observations = np.array([codec.encode_observation(each) for each in steps])
            origin = f"episode {episode.id} of {folder}"
            if isinstance(episode.actions, np.ndarray) and episode.actions.dtype.kind in "biuf":
                yield checked(str(episode.id), origin, observations, episode.rewards, episode.actions)
            else:
                read = checked(str(episode.id), origin, observations, episode.rewards)
                yield dataclasses.replace(read, action_fault=f"the actions of {origin} are not one array")
    except ImportError as error:
        raise RollforgeError(
            f"{folder} is a Minari dataset: install the extra, pip install '.[minari]' ({error})"
        ) from error
    except RollforgeError:
        raise
    except Exception as error:  # Minari and HDF5 raise whatever the damage leads to
        raise RollforgeError(f"cannot read the Minari dataset {folder}: {error!r}") from error


def _in_recorded_order(space: Space, stored: dict[str, Any]) -> Space:
    """Minari stores a Dict's keys in their order, and sorts them when it reads them."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [(key, _in_recorded_order(space[key], x)) for key, x in stored["subspaces"].items()]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(map(_in_recorded_order, space.spaces, stored["subspaces"]))
    return space


def _matched(recorded: Space, env_space: Space | None, folder: Path) -> Space:
    """Return the space to flatten by: the env's, if both have named parts."""
    if env_space is None:
        return recorded
    theirs, ours = (
        {name.lstrip("."): spaces.flatdim(leaf) for name, leaf in named_leaves(space)}
        for space in (recorded, env_space)
    )
    if "" in theirs or "" in ours:
        return recorded
    require(
        theirs == ours,
        f"the observations of {folder} have the parts and sizes {theirs}, but the env's {ours}",
    )
    return env_space


def _at(nested: Any, t: int) -> Any:
    if isinstance(nested, dict):
        return {key: _at(part, t) for key, part in nested.items()}
    return tuple(_at(part, t) for part in nested) if isinstance(nested, tuple) else nested[t]
