"""The spaces of recordings that come without an env."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import require
from rollforge.datamodules.demonstrations.flat import FlatEpisodes
from rollforge.datamodules.demonstrations.table import require_within
from rollforge.envs.factories.spaces_only import SpacesOnly
from rollforge.envs.spaces.layout import Space, describe_spaces

_MOST_GUESSED_OPTIONS = 32

Bounds = Sequence[float | Sequence[float]]


def infer_spaces(files: list[FlatEpisodes], discrete: bool | None, bounds: Bounds | None) -> SpacesOnly:
    """Return the spaces that the files state or else suggest, and put their actions in terms of those."""
    first = files[0]
    for each in files:
        require(each.steps.actions is not None, each.steps.action_fault or f"{each.origin} has no actions")
        require(
            (each.codec.observation_space, each.codec.action_space, each.columns)
            == (first.codec.observation_space, first.codec.action_space, first.columns),
            f"{each.origin} has other observations or actions than {first.origin}",
        )
    observations, actions = first.codec.observation_space, first.codec.action_space
    spec = describe_spaces(observations, actions)
    mask_size = 0 if first.steps.action_mask is None else first.steps.action_mask.shape[1]
    if spec.action_choices or (spec.bounded.all() and not bounds):  # as Minari stores them
        return SpacesOnly(observations, actions, mask_size)
    actions = _action_space(files, discrete, bounds, mask_size or spec.observed_mask_size)
    factory = SpacesOnly(observations, actions, mask_size)
    for index, each in enumerate(files):
        recorded = np.asarray(each.steps.actions)
        names = each.columns.get("actions", [f"action {entry}" for entry in range(spec.action_size)])
        require_within(actions, recorded, names, each.rows, each.origin)
        encoded = factory.codec.join_actions({"action": recorded}, factory.spec.discrete)
        files[index] = dataclasses.replace(each, steps=dataclasses.replace(each.steps, actions=encoded))
    return factory


def _action_space(
    files: list[FlatEpisodes], discrete: bool | None, bounds: Bounds | None, options: int
) -> Space:
    """`options` is the length of the action mask, if there is one."""
    actions = [np.asarray(each.steps.actions) for each in files]
    low = np.min([each.min(0) for each in actions], axis=0)
    high = np.max([each.max(0) for each in actions], axis=0)
    if discrete is None and not bounds and all((each == each.round()).all() for each in actions):
        require(
            options or (high - low).max() < _MOST_GUESSED_OPTIONS,
            f"the recorded actions are whole numbers from {low.min():g} to {high.max():g}: set "
            "--data.discrete_actions to false if they are amounts, or to true if they are options",
        )
        discrete = True
    if bounds:
        sizes = [np.size(each) for each in bounds]
        require(
            len(sizes) == 2 and set(sizes) <= {1, len(low)} and np.less_equal(bounds[0], bounds[1]).all(),
            f"data.action_bounds must be [low, high], each one number or {len(low)}, but is {bounds}",
        )
        low, high = (np.full(len(low), each, np.float32) for each in bounds)
    if not discrete:
        return spaces.Box(low, high)
    low, high = low.astype(np.int64), high.astype(np.int64)
    if not bounds:
        low = np.where(low < _MOST_GUESSED_OPTIONS, np.minimum(low, 0), low)  # options usually count from 0
    if len(low) > 1:
        return spaces.MultiDiscrete(high - low + 1, start=low)
    return spaces.Discrete(options or high[0] - low[0] + 1, start=low[0])
