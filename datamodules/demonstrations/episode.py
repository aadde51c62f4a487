"""One recorded episode, and the check of its actions against an env."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from rollforge.common.errors import RollforgeError, log, require
from rollforge.envs.base import Array, EnvSpec

_FAR = 0.1
"""How far an action must lie outside its bounds to be far outside, as a share of their range."""
_OFTEN = 0.05


@dataclass(frozen=True)
class Demonstration:
    name: str
    observations: Array
    """[T, O], the flat observation before each action."""
    rank: float = 0.0
    """Higher is better. Only the order counts."""
    rewards: Array | None = None
    """[T], the true rewards if they are known. A reward model only reports on them."""
    actions: Array | None = None
    """[T] or [T, A], as a vector env takes them."""
    action_fault: str = ""
    """Why the actions of its file were left out. That is an error only where actions are needed."""
    terminated: bool = False
    """Whether the task is known to have ended with its last step."""
    action_mask: Array | None = None
    """[T, options], if the env has a mask beside its observation, and that was recorded."""
    unfinished: bool = False
    """Whether its file marks the ends of other episodes, but none for this one."""
    next_observations: Array | None = None
    """[T, O], the flat observation after each action, if the final one is known."""

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def true_return(self) -> float | None:
        return None if self.rewards is None else float(self.rewards.sum(dtype=np.float64))

    def excerpt(self, name: str, start: int, end: int) -> "Demonstration":
        """Return some of the steps as an episode of their own."""
        names = ("observations", "next_observations", "rewards", "actions", "action_mask")
        fields = {key: getattr(self, key) for key in names}
        steps = {key: values[start:end] for key, values in fields.items() if values is not None}
        return dataclasses.replace(self, name=name, **steps)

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
    """Return the episodes with their actions clipped to the env's bounds, or say which has none that fit."""
    actions = []
    for each in episodes:
        require(each.actions is not None, each.action_fault or f"{each.name} has no array named actions")
        actions.append(np.asarray(each.actions))
    if spec.discrete:
        return episodes
    _require_units(episodes, actions, spec)
    _note_clipping(episodes, actions, spec)
    clipped = (each.clip(*_bounds(spec)).astype(np.float32, copy=False) for each in actions)
    return [dataclasses.replace(each, actions=own) for each, own in zip(episodes, clipped, strict=True)]


def recorded_masks(episode: Demonstration, spec: EnvSpec) -> Array:
    """Return the options that each step allowed, [T, options], or refuse an action that was forbidden.

    A recording that has no masks allows all.
    """
    size, mask = sum(spec.action_choices), episode.action_mask
    if spec.mask_groups:
        mask = spec.mask_in(episode.observations)
    if mask is None:
        return np.ones((len(episode), size), bool)
    require(
        mask.shape[1] == size,
        f"the action_mask of {episode.name} has {mask.shape[1]} entries, but the actions have {size} options",
    )
    actions = np.asarray(episode.actions)
    chosen = (
        np.stack(np.unravel_index(actions, spec.action_choices), 1)
        if spec.discrete
        else actions[:, spec.continuous_size :].round().astype(int)
    )
    allowed = np.take_along_axis(mask, chosen + np.cumsum([0, *spec.action_choices[:-1]]), 1).all(1)
    require(
        allowed.all(),
        f"the action in row {allowed.argmin()} of {episode.name} is one that its mask forbids: "
        "record each mask beside the observation that it belongs to, before the step",
    )
    return mask


def _bounds(spec: EnvSpec) -> tuple[Array, Array]:
    """Return the actions' bounds in float32, so that comparing with them widens no array."""
    limit = np.finfo(np.float32).max
    low, high = (np.clip(x, -limit, limit).astype(np.float32) for x in (spec.action_low, spec.action_high))
    return low, high


def _note_clipping(episodes: list[Demonstration], actions: list[Array], spec: EnvSpec) -> None:
    low, high = _bounds(spec)
    outside = [((each < low) | (each > high)).any(1) for each in actions]
    if count := sum(int(each.sum()) for each in outside):
        index = next(index for index, each in enumerate(outside) if each.any())
        log.info(
            f"{count:,} recorded actions lie outside their bounds, and are clipped. The first is in row "
            f"{outside[index].argmax()} of {episodes[index].name}."
        )


def _require_units(episodes: list[Demonstration], actions: list[Array], spec: EnvSpec) -> None:
    """Refuse actions that are often far outside the bounds. Noise that an env would clip is neither."""
    low, high = np.array(spec.action_low), np.array(spec.action_high)
    with np.errstate(over="ignore"):
        margin = _FAR * np.where(spec.bounded, high - low, 1.0)
    far = [(each < low - margin) | (each > high + margin) for each in actions]
    shares = np.concatenate(far).mean(0)
    entry = int(np.argmax(shares))
    if shares[entry] > _OFTEN:
        index = next(index for index, each in enumerate(far) if each[:, entry].any())
        row = far[index][:, entry].argmax()
        raise RollforgeError(
            f"{shares[entry]:.0%} of the recorded actions lie far outside the bounds of their entry {entry}, "
            f"{low[entry]:g} to {high[entry]:g}, such as {actions[index][row, entry]:g} in row {row} of "
            f"{episodes[index].name}: convert them to the env's units, or clip them if the env does"
        )
