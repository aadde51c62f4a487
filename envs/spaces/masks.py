"""Action masks that an env gives beside its observation: in its `info`, or by a method."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array, EnvError, EnvSpec, MaskSource
from rollforge.envs.spaces.codec import Space


def _parts(mask: Any, space: Space | None) -> list[tuple[Any, Space | None]]:
    """Return a nested mask's parts with their spaces, in the order of the space, which may sort its keys."""
    if isinstance(mask, Mapping):
        known = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        keys = [key for key in {**known, **mask} if key in mask]
        return [(mask[key], known.get(key)) for key in keys if key in known or not str(key).startswith("_")]
    spaces = dict(enumerate(space.spaces)) if isinstance(space, gym.spaces.Tuple) else {}
    return [(part, spaces.get(place)) for place, part in enumerate(mask or ())]


def flat_mask(mask: Any, space: Space | None = None) -> Array:
    """Gymnasium's own masks of a `MultiDiscrete`, `Dict` or `Tuple` are nested, with None for a `Box`."""
    nested = isinstance(mask, list | tuple) and not all(map(np.isscalar, mask))
    if nested or mask is None or isinstance(mask, Mapping):
        return np.concatenate([np.zeros(0, bool), *(flat_mask(*part) for part in _parts(mask, space))])
    return np.asarray(mask).ravel().astype(bool)


def batch_masks(masks: Any, count: int, space: Space | None = None) -> Array:
    """Return [count, options], from an array, a dict or tuple of parts, or a list of rows."""
    if isinstance(masks, Mapping | tuple):
        parts = [batch_masks(part, count, own) for part, own in _parts(masks, space) if part is not None]
        return np.concatenate(parts, axis=1)
    if isinstance(masks, list) or masks.dtype == object:
        rows = [flat_mask(each, space) for each in masks]
        size = max(map(len, rows))
        return np.array([row if len(row) else np.ones(size, bool) for row in rows]).reshape(count, size)
    return np.asarray(masks).astype(bool).reshape(count, -1)


def _given(env: gym.Env[Any, Any], info: Mapping[str, Any], source: MaskSource) -> Any:
    if source == "info":
        return info.get("action_mask")
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method() if callable(method) else None


def masks_of(env: gym.Env[Any, Any], info: Mapping[str, Any]) -> dict[MaskSource, Array]:
    """Return each mask that an env has just after a reset, which returned `info`."""
    sources: tuple[MaskSource, ...] = ("info", "method")
    masks = {source: flat_mask(_given(env, info, source), env.action_space) for source in sources}
    return {source: mask for source, mask in masks.items() if len(mask)}


def read_mask(env: gym.Env[Any, Any], info: Mapping[str, Any], source: MaskSource, size: int) -> Array:
    """Return the options that are allowed now. A step whose `info` has no mask allows all."""
    given = _given(env, info, source)
    mask = np.ones(size, bool) if given is None else flat_mask(given, env.action_space)
    if len(mask) != size:
        raise EnvError(f"the action mask has {len(mask)} entries, but the actions have {size} options")
    return mask


def legal_action(spec: EnvSpec, mask: Array, action: Array, generator: np.random.Generator) -> Array:
    """Return one env's `action` with each choice drawn anew, uniformly among the allowed options."""
    parts = np.split(mask, np.cumsum(spec.action_choices)[:-1])
    chosen = [generator.choice(np.flatnonzero(part)) if part.any() else 0 for part in parts]
    if spec.discrete:
        return np.asarray(np.ravel_multi_index(chosen, spec.action_choices))
    return np.concatenate([action[: spec.continuous_size], chosen], dtype=action.dtype)


def plain_action(spec: EnvSpec, observation: Array, masks: Mapping[MaskSource, Array]) -> Array:
    """Return an action for a trial step, which a strict env with a mask takes too."""
    action = np.array(0) if spec.discrete else np.clip(0.0, spec.action_low, spec.action_high)
    seen = dataclasses.replace(spec, action_mask="observation")
    for mask in [*([seen.mask_in(observation)] if seen.mask_groups else []), *masks.values()]:
        if len(mask) == sum(spec.action_choices):
            return legal_action(spec, mask, action, np.random.default_rng(0))
    return action
