"""Translation between Gymnasium's spaces and our flat vectors."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rollforge.envs.base import Array, EnvError, EnvSpec


def describe(env: gym.Env[Any, Any]) -> EnvSpec:
    """Return an env's spec, or refuse its spaces by name."""
    _check_observations(env.observation_space)
    size = spaces.flatdim(env.observation_space)
    limit = env.spec.max_episode_steps if env.spec else None
    actions = env.action_space
    if isinstance(actions, spaces.Discrete):
        return EnvSpec(size, int(actions.n), discrete=True, max_episode_steps=limit)
    if isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating):
        low, high = tuple(actions.low.ravel().tolist()), tuple(actions.high.ravel().tolist())
        return EnvSpec(size, len(low), False, low, high, max_episode_steps=limit)
    raise EnvError(
        f"the action space {actions} is not supported: wrap the env so that it takes a Discrete "
        "or a Box of floats"
    )


def _check_observations(space: spaces.Space[Any]) -> None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for part in space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces:
            _check_observations(part)
    elif isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1:
        raise EnvError(f"image observations ({space}) are not supported: the networks take vectors")
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise EnvError(f"{type(space).__name__} observations are not supported: the networks take vectors")


def flatten_observation(space: spaces.Space[Any], observation: Any) -> Array:
    """Return one float64 vector. Discrete parts become one-hot."""
    if isinstance(space, spaces.Box):
        return np.array(observation, dtype=np.float64).ravel()
    return np.asarray(spaces.flatten(space, observation), dtype=np.float64)


def shape_action(space: spaces.Space[Any], action: Array) -> Any:
    """Return one flat action in the type, shape and numbering that the env declares."""
    if isinstance(space, spaces.Discrete):
        return int(action) + int(space.start)
    return np.array(action, dtype=space.dtype).reshape(space.shape or ())
