"""How Gymnasium's spaces are laid out as flat vectors, and the `EnvSpec` that says so."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rollforge.envs.base import Array, EnvError, EnvSpec
from rollforge.envs.spaces.groups import Group
from rollforge.envs.wrappers import layers_of

Space = spaces.Space[Any]

MIN_IMAGE_SIDE = 8
MAX_JOINT_ACTIONS = 4096
_PLAIN_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
GOAL_KEYS = ("observation", "achieved_goal", "desired_goal")


def named_leaves(space: Space, name: str = "") -> Iterator[tuple[str, Space]]:
    """Yield the parts of nested spaces, in order, each with its dotted path from `name`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from named_leaves(part, f"{name}.{key}")
    else:
        yield name, space


def size_of_goals(space: Space) -> int:
    """Return the size of the achieved and of the desired goal, or 0 if the observations have none."""
    if not (isinstance(space, spaces.Dict) and space.keys() >= set(GOAL_KEYS[1:])):
        return 0
    achieved, desired = space["achieved_goal"], space["desired_goal"]
    plain = isinstance(achieved, spaces.Box | spaces.MultiBinary) and achieved.shape == desired.shape
    return spaces.flatdim(achieved) if plain else 0


def goal_size(space: Space) -> int:
    """Return `size_of_goals` if the keys are just the usual three, which then come in their usual order."""
    return size_of_goals(space) if isinstance(space, spaces.Dict) and space.keys() == set(GOAL_KEYS) else 0


def is_mask(name: str) -> bool:
    """Whether a part of an observation is its action mask, or a part of that."""
    return name.partition(".")[0] == "action_mask"


def channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and shape[-1] < shape[-3] and shape[-1] <= shape[-2]


def image_shape(space: Space) -> tuple[int, int, int] | None:
    """Return (channels, height, width) of a uint8 Box that is an image, or a stack of them."""
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4):
        return None
    height, width = space.shape[-3:-1] if channels_last(space.shape) else space.shape[-2:]
    channels = math.prod(space.shape) // (height * width)
    return (channels, height, width) if min(height, width) >= MIN_IMAGE_SIDE else None


def choices_of(space: Space) -> tuple[Array, Array] | None:
    """Return the first value and the number of values of each entry, if a space has only whole numbers."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.start), np.array(space.n)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start, space.nvec
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.full(space.shape, 2)
    if isinstance(space, spaces.Box) and not np.issubdtype(space.dtype, np.floating):
        return space.low.astype(np.int64), space.high.astype(object) - space.low.astype(object) + 1
    return None


def joint_choices(space: Space) -> tuple[list[int], list[int]]:
    """Return `choices_of` for all the whole-numbered entries of a nested space, flat."""
    choices = [each for _, leaf in named_leaves(space) if (each := choices_of(leaf))]
    starts, sizes = ([int(x) for each in choices for x in np.ravel(each[part])] for part in (0, 1))
    return starts, sizes


def _continuous_parts(space: Space) -> list[spaces.Box]:
    leaves = (leaf for _, leaf in named_leaves(space))
    return [leaf for leaf in leaves if isinstance(leaf, spaces.Box) and choices_of(leaf) is None]


def _describe_actions(space: Space) -> dict[str, Any]:
    for _, leaf in named_leaves(space):
        if not isinstance(leaf, _PLAIN_SPACES):
            raise EnvError(f"{type(leaf).__name__} actions are not supported: change them with data.wrappers")
    boxes, choices = _continuous_parts(space), tuple(joint_choices(space)[1])
    if isinstance(space, spaces.Discrete) or (not boxes and math.prod(choices) <= MAX_JOINT_ACTIONS):
        return {"action_size": math.prod(choices), "discrete": True, "action_choices": choices}
    if max(choices, default=0) > MAX_JOINT_ACTIONS:
        raise EnvError(
            f"the action space {space} has a choice of more than {MAX_JOINT_ACTIONS:,} options: "
            "wrap the env so that it takes fewer, or a Box of floats"
        )
    low = (*(x for box in boxes for x in box.low.ravel().tolist()), *[0.0] * len(choices))
    high = (*(x for box in boxes for x in box.high.ravel().tolist()), *(size - 1.0 for size in choices))
    bounds = {"action_low": low, "action_high": high}
    return {"action_size": len(low), "discrete": False, "action_choices": choices, **bounds}


def observed_parts(space: Space) -> list[tuple[str, Space]]:
    """Return an observation's named parts, in the order of the flat vector. Images come last."""
    parts = [(name[1:] or "observation", leaf) for name, leaf in named_leaves(space)]
    if goal_size(space):
        parts.sort(key=lambda part: GOAL_KEYS.index(part[0].partition(".")[0]))
    return sorted(parts, key=lambda part: image_shape(part[1]) is not None)


def _group(name: str, leaf: Space) -> Group:
    if not isinstance(leaf, spaces.Box):
        return Group(name, (spaces.flatdim(leaf),), low=0.0, high=1.0)
    image = image_shape(leaf)
    low, high = (float(leaf.low.min()), float(leaf.high.max())) if leaf.low.size else (0.0, 0.0)
    return Group(name, image or leaf.shape or (1,), "uint8" if image else "float32", low, high)


def _stack_size(env: gym.Env[Any, Any]) -> int:
    stacks = (x.stack_size for x in layers_of(env) if isinstance(x, gym.wrappers.FrameStackObservation))
    size = next(stacks, 1)
    return 1 if any(spaces.flatdim(leaf) % size for _, leaf in named_leaves(env.observation_space)) else size


def _flattened_mask(env: gym.Env[Any, Any]) -> tuple[int, int] | None:
    """Return where `FlattenObservation` has put a mask of 0s and 1s, if nothing has changed it since."""
    unchanged = [each for each in layers_of(env) if each.observation_space is env.observation_space]
    if not isinstance(unchanged[-1], gym.wrappers.FlattenObservation):
        return None
    start = 0
    for name, leaf in named_leaves(unchanged[-1].env.observation_space):
        if name == ".action_mask" and not (isinstance(leaf, spaces.Box) and (leaf.low < 0).any()):
            return start, start + spaces.flatdim(leaf)
        start += spaces.flatdim(leaf)
    return None


def describe_spaces(observations: Space, actions: Space, max_episode_steps: int | None = None) -> EnvSpec:
    """Return the spec of an env with these spaces, or refuse them by name."""
    for _, leaf in named_leaves(observations):
        if not isinstance(leaf, _PLAIN_SPACES):
            raise EnvError(
                f"{type(leaf).__name__} observations are not supported: drop them with data.wrappers"
            )
    return EnvSpec(
        observation_size=spaces.flatdim(observations),
        groups=tuple(_group(*part) for part in observed_parts(observations)),
        image_shape=image_shape(observations),
        goal_size=goal_size(observations),
        max_episode_steps=max_episode_steps,
        **_describe_actions(actions),
    )


def describe(env: gym.Env[Any, Any]) -> EnvSpec:
    """Return an env's spec, or refuse its spaces by name."""
    limit = env.spec.max_episode_steps if env.spec else None
    spec = describe_spaces(env.observation_space, env.action_space, limit)
    return dataclasses.replace(spec, image_stack=_stack_size(env), flattened_mask=_flattened_mask(env))
