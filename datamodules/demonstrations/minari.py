"""A Minari dataset, with the parts of its observations matched to the env's by name."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.files import read_text
from rollforge.datamodules.demonstrations.arrays import episode_of
from rollforge.datamodules.demonstrations.flat import FlatEpisodes
from rollforge.envs.base import Array
from rollforge.envs.spaces.codec import Codec, named_values
from rollforge.envs.spaces.layout import Space, named_leaves

_METADATA_MEGABYTES = 100


def folder_of_id(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", Path.home() / ".minari" / "datasets")) / dataset_id


def data_folder(folder: Path) -> Path | None:
    """Return where a dataset's files are, if the folder is one."""
    return next((each for each in (folder / "data", folder) if (each / "metadata.json").exists()), None)


def read_minari(folder: Path, codec: Codec | None) -> Iterator[FlatEpisodes]:
    """Yield the episodes as the env's `codec` reads them, or else by the spaces that were recorded."""
    try:
        metadata = json.loads(read_text(folder / "metadata.json", _METADATA_MEGABYTES))
        require(
            "observation_space" in metadata and "action_space" in metadata,
            f"{folder} does not store its spaces, and Minari would run the code of its env to find them",
        )
        import minari

        dataset = minari.MinariDataset(folder)
        recorded = _in_recorded_order(dataset.observation_space, json.loads(metadata["observation_space"]))
        actions = _in_recorded_order(dataset.action_space, json.loads(metadata["action_space"]))
        codec = codec or Codec(recorded, actions)
        _require_same_parts(recorded, codec.observation_space, folder)
        for episode in dataset.iterate_episodes():
            arrays = _arrays("observations", episode.observations, recorded, codec.observation_space)
            arrays |= _arrays("actions", episode.actions, actions, codec.action_space)
            arrays["rewards"] = episode.rewards
            if isinstance(mask := (episode.infos or {}).get("action_mask"), np.ndarray):
                arrays["action_mask"] = mask
            origin = f"episode {episode.id} of {folder}"
            steps = episode_of(str(episode.id), origin, arrays, codec)
            terminated = np.array([episode.terminations[-1]], bool)
            yield FlatEpisodes(steps, codec, origin, np.array([len(steps)]), terminated, np.zeros(1, bool))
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


def _is_nested(space: Space) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def _require_same_parts(recorded: Space, env_space: Space, folder: Path) -> None:
    theirs, ours = (
        {name.lstrip("."): spaces.flatdim(leaf) for name, leaf in named_leaves(space)}
        for space in (recorded, env_space)
    )
    require(
        theirs == ours or not (_is_nested(recorded) and _is_nested(env_space)),
        f"the observations of {folder} have the parts and sizes {theirs}, but the env's {ours}",
    )


def _arrays(field: str, values: Any, recorded: Space, env_space: Space) -> dict[str, Array]:
    """Return an array for each part. For an env that is flat, they are joined as its wrapper joins them."""
    parts = {name: np.asarray(each) for name, each in named_values(recorded, values, field)}
    if _is_nested(recorded) and not _is_nested(env_space):
        leaves = named_leaves(recorded, field)
        columns = [[spaces.flatten(leaf, row) for row in parts[name]] for name, leaf in leaves]
        return {field: np.concatenate([np.array(each) for each in columns], axis=1)}
    return {name: each for name, each in parts.items() if each.dtype.kind in "biuf"}
