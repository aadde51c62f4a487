"""The actions of recorded episodes, held against an env."""

import dataclasses

import numpy as np

from rollforge.common.errors import require
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import Array, EnvSpec


def with_checked_actions(episodes: list[Demonstration], spec: EnvSpec) -> list[Demonstration]:
    """Return the episodes with actions as a vector env takes them, or say which has none that fit."""
    return [dataclasses.replace(each, actions=_checked(each, spec)) for each in episodes]


def _checked(episode: Demonstration, spec: EnvSpec) -> Array:
    name = episode.name
    require(episode.actions is not None, episode.action_fault or f"{name} has no array named actions")
    assert episode.actions is not None
    rows, size = episode.actions.reshape(len(episode), -1), 1 if spec.discrete else spec.action_size
    require(
        rows.shape[1] == size, f"{name} has actions of size {rows.shape[1]}, but the env's have size {size}"
    )
    if spec.discrete:
        require(
            np.isin(rows, np.arange(spec.action_size)).all(),
            f"the actions of {name} must be whole numbers from 0 to {spec.action_size - 1}",
        )
        return rows[:, 0].astype(np.int64)
    return np.asarray(rows.clip(spec.action_low, spec.action_high), dtype=np.float32)
