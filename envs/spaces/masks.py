"""Action masks that an env gives beside its observation: in its `info`, or by a method."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array, EnvError, EnvSpec, MaskSource
from rollforge.envs.errors import FieldError, shown
from rollforge.envs.spaces.layout import Space

MASK_PLACES: dict[MaskSource, str] = {
    "observation": "the observation's action_mask",
    "info": "info['action_mask']",
    "method": "the env's action_masks()",
}
BESIDE_OBSERVATION: tuple[MaskSource, ...] = ("info", "method")


def _parts(mask: Any, space: Space | None) -> list[tuple[Any, Space | None]]:
    """Return a nested mask's parts with their spaces, in the order of the space, which may sort its keys."""
    if isinstance(mask, Mapping):
        known = space.spaces if isinstance(space, gym.spaces.Dict) else {}
        keys = [key for key in {**known, **mask} if key in mask]
        return [(mask[key], known.get(key)) for key in keys if key in known or not str(key).startswith("_")]
    spaces = dict(enumerate(space.spaces)) if isinstance(space, gym.spaces.Tuple) else {}
    return [(part, spaces.get(place)) for place, part in enumerate(mask or ())]


def _flat(mask: Any, space: Space | None) -> Array:
    """Gymnasium's own masks of a `MultiDiscrete`, `Dict` or `Tuple` are nested, with None for a `Box`."""
    nested = isinstance(mask, list | tuple) and not all(map(np.isscalar, mask))
    if nested or mask is None or isinstance(mask, Mapping):
        return np.concatenate([np.zeros(0, bool), *(_flat(*part) for part in _parts(mask, space))])
    return np.asarray(mask).ravel()


class MaskReader:
    """Reads an env's masks as flags that are true for the allowed options.

    A mask has a positive number for each allowed option, or else it is additive: 0 allows an option, and a
    negative number forbids it. Zeros alone could be either, so the reader remembers which form it has seen.
    """

    def __init__(self, actions: Space) -> None:
        self._space = actions
        self._is_additive: bool | None = None

    def _allowed(self, values: Array) -> Array:
        if values.dtype.kind not in "if":
            return values.astype(bool)
        positive = values > 0
        if positive.any():
            self._is_additive = False
        elif values.any():
            self._is_additive = True
        additive = values.dtype.kind == "f" if self._is_additive is None else self._is_additive
        return np.asarray(values == 0) if additive else positive

    def one(self, mask: Any) -> Array:
        """Return one env's flags. They are empty if `mask` is None."""
        return self._allowed(_flat(mask, self._space))

    def batch(self, masks: Any, count: int) -> Array:
        """Return [count, options], from an array, a dict or tuple of parts, or a list of rows."""
        return self._batch(masks, count, self._space)

    def _batch(self, masks: Any, count: int, space: Space | None) -> Array:
        if isinstance(masks, Mapping | tuple):
            parts = [self._batch(part, count, own) for part, own in _parts(masks, space) if part is not None]
            return np.concatenate(parts, axis=1)
        if np.isscalar(masks) or len(masks) != count:
            raise FieldError(f"gave {shown(masks)} as its action masks, which must be {count} rows")
        if isinstance(masks, list) or masks.dtype == object:
            rows = [self._allowed(_flat(each, space)) for each in masks]
            size = max(map(len, rows))
            return np.array([row if len(row) else np.ones(size, bool) for row in rows]).reshape(count, size)
        return self._allowed(np.asarray(masks)).reshape(count, -1)


def given_mask(env: gym.Env[Any, Any], info: Mapping[str, Any], source: MaskSource) -> Any:
    """Return the mask that an env has now, as it gives it, or None. `info` is its latest."""
    if source == "info":
        return info.get("action_mask")
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return method() if callable(method) else None


def require_no_late_mask(info: Mapping[str, Any]) -> None:
    """Stop a run whose policy was built without masks, before it acts against one."""
    if info.get("action_mask") is not None:
        raise EnvError(
            "the env now gives info['action_mask'], which it did not at its first reset: "
            "start again with --data.action_mask info, or with none to ignore it"
        )


def legal_action(spec: EnvSpec, mask: Array, action: Array, generator: np.random.Generator) -> Array:
    """Return one env's `action` with each choice drawn anew, uniformly among the allowed options."""
    parts = np.split(mask, np.cumsum(spec.action_choices)[:-1])
    chosen = [generator.choice(np.flatnonzero(part)) if part.any() else 0 for part in parts]
    if spec.discrete:
        return np.asarray(np.ravel_multi_index(chosen, spec.action_choices))
    return np.concatenate([action[: spec.continuous_size], chosen], dtype=action.dtype)


def allowed_action(
    spec: EnvSpec, action: Array, observation: Array, masks: Sequence[Array], generator: np.random.Generator
) -> Array:
    """Return `action`, or if the env has a mask, one that it allows. `masks` are beside the observation."""
    seen = dataclasses.replace(spec, action_mask="observation")
    for mask in [seen.mask_in(observation), *masks] if seen.mask_groups else masks:
        if len(mask) == sum(spec.action_choices):
            return legal_action(spec, mask, action, generator)
    return action
