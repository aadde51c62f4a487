"""One recorded episode, and the check of its actions against an env."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rollforge.common.errors import RollforgeError, log, require
from rollforge.envs.base import Array, EnvSpec


@dataclass(frozen=True)
class Demonstration:
    name: str
    observations: Array
    """[T, O] float32: the observation before each action."""
    rank: float = 0.0
    """Higher is better. Only the order counts."""
    rewards: Array | None = None
    """[T], the true rewards if they are known. They are for reports, and never learned from."""
    actions: Array | None = None
    """[T, ...], in the env's units."""
    action_fault: str = ""
    """Why the actions of its file were left out. That is an error only where actions are needed."""
    terminated: bool = False
    """Whether the task is known to have ended with its last step."""

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def true_return(self) -> float | None:
        return None if self.rewards is None else float(self.rewards.sum(dtype=np.float64))

    def with_rank(self, rank: float) -> "Demonstration":
        return dataclasses.replace(self, rank=rank)

    def state_dict(self) -> dict[str, Any]:
        rewards = None if self.rewards is None else torch.from_numpy(self.rewards)
        observations = torch.from_numpy(self.observations)
        return {"name": self.name, "observations": observations, "rank": self.rank, "rewards": rewards}

    @staticmethod
    def from_state_dict(state: dict[str, Any]) -> "Demonstration":
        rewards = None if state["rewards"] is None else state["rewards"].numpy().copy()
        return Demonstration(state["name"], state["observations"].numpy().copy(), state["rank"], rewards)


def checked(
    name: str, origin: str, observations: Array, rewards: Array | None, actions: Array | None = None
) -> Demonstration:
    """Return the episode of arrays that were read from `origin`, or refuse them."""
    require(observations.ndim and observations.size, f"{origin} has no steps")
    with np.errstate(over="ignore"):
        observations = observations.astype(np.float32, copy=False).reshape(len(observations), -1)
        rewards = None if rewards is None else rewards.astype(np.float32).ravel()
    if rewards is not None:
        require(
            len(observations) - len(rewards) in (0, 1),  # many recorders keep the final observation
            f"{origin} has {len(observations)} observations but {len(rewards)} rewards",
        )
        observations = observations[: len(rewards)]
    for field, values in (("observations", observations), ("rewards", rewards)):
        if values is not None and not np.isfinite(values).all():
            step = np.argwhere(~np.isfinite(values))[0][0]
            raise RollforgeError(f"{origin} has NaN or infinite {field}, first in row {step}")
    episode = Demonstration(name, observations, rewards=rewards)
    return episode if actions is None else _with_actions(episode, np.atleast_1d(actions), origin)


def _with_actions(episode: Demonstration, actions: Array, origin: str) -> Demonstration:
    spare = (0, 1) if episode.rewards is None else (0, -1)  # a final observation, or an action for it
    if len(episode) - len(actions) not in spare or not len(actions):
        fault = f"{origin} has {len(episode)} steps but {len(actions)} actions"
    elif not np.isfinite(actions).all():
        fault = (
            f"{origin} has NaN or infinite actions, first in row {np.argwhere(~np.isfinite(actions))[0][0]}"
        )
    else:
        observations = episode.observations[: len(actions)]
        return dataclasses.replace(episode, observations=observations, actions=actions[: len(episode)])
    return dataclasses.replace(episode, action_fault=fault)


def require_observation_size(demonstrations: list[Demonstration], observation_size: int) -> None:
    for each in demonstrations:
        size = each.observations.shape[1]
        require(
            size == observation_size,
            f"{each.name} has observations of size {size}, but the env's have size {observation_size}",
        )


def usable(
    demonstrations: list[Demonstration], observation_size: int, min_length: int
) -> list[Demonstration]:
    """Return the episodes longer than `min_length`, worst first, or say why they teach nothing."""
    require_observation_size(demonstrations, observation_size)
    kept = [each for each in demonstrations if len(each) > min_length]
    short = [each.name for each in demonstrations if len(each) <= min_length]
    share = f"{len(short)} of {len(demonstrations)}"
    dropped = f"{share} demonstrations are too short for a snippet of {min_length} steps"
    if len({each.rank for each in kept}) < 2:
        require(
            len({each.rank for each in demonstrations}) > 1,
            f"all {len(demonstrations)} demonstrations are tied: at least two different ranks are needed",
        )
        require(
            False,
            f"{dropped}, which leaves fewer than two ranks: lower snippet_lengths, or record longer ones",
        )
    if short:
        log.info(f"{dropped}, and are left out: {', '.join(short[:3])}{', ...' * (len(short) > 3)}")
    return sorted(kept, key=lambda each: each.rank)


def split(
    demonstrations: list[Demonstration], ratio: float
) -> tuple[list[Demonstration], list[Demonstration]]:
    """Split sorted episodes into training and hold-out ones, evenly over the ranks.

    Whole episodes are held out, since a fresh snippet of a training episode would leak.
    """
    held = np.diff(np.floor(np.arange(len(demonstrations) + 1) * ratio + 0.5)) > 0
    train = [each for each, out in zip(demonstrations, held, strict=True) if not out]
    if len({each.rank for each in train}) < 2:
        log.info("There are too few demonstrations to hold any out.")
        return demonstrations, []
    return train, [each for each, out in zip(demonstrations, held, strict=True) if out]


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
