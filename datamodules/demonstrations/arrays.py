"""An episode as named arrays of an env's own values, which the env's codec reads. `T` steps.

The names are `observations`, `next_observations`, `actions`, `rewards` and `action_mask`. A `Dict` or `Tuple`
has an array for each part, such as `observations.camera`. A name that begins with `encoded_` has been through
the codec.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import RollforgeError, require
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import Array
from rollforge.envs.errors import FieldError
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space, describe_spaces, image_shape, named_leaves
from rollforge.envs.spaces.masks import MaskReader

Arrays = Mapping[str, Array]


def array_names(space: Space, field: str) -> list[str]:
    """Return the name of the array for each part of a space, in the order of the space."""
    return [name for name, _ in named_leaves(space, field)]


def arrays_of(episode: Demonstration, codec: Codec | None) -> dict[str, Array]:
    """Return the arrays that `episode_of` reads an episode from. Without a codec, they stay flat."""
    arrays = {"observations": episode.observations, "actions": episode.actions}
    if codec:
        parts = codec.decode_observations(episode.observations)
        arrays = {name: parts[group] for name, group in _groups(codec).items()}
    if codec and episode.next_observations is not None:
        parts = codec.decode_observations(episode.next_observations)
        arrays |= {f"next_{name}": parts[group] for name, group in _groups(codec).items()}
        is_last = np.arange(len(episode)) == len(episode) - 1
        arrays |= {"terminals": is_last & episode.terminated, "timeouts": is_last & (not episode.terminated)}
    if codec and episode.actions is not None:
        names = array_names(codec.action_space, "actions")
        arrays |= zip(names, codec.split_actions(episode.actions).values(), strict=True)
    arrays |= {"rewards": episode.rewards, "action_mask": episode.action_mask}
    return {name: values for name, values in arrays.items() if values is not None}


def codec_of(arrays: Arrays) -> Codec:
    """Return the codec of arrays that come without an env. Each is an image, or floats without bounds."""
    return Codec(_space_of(arrays, "observations"), _space_of(arrays, "actions"))


def episode_of(name: str, origin: str, arrays: Arrays, codec: Codec) -> Demonstration:
    """Return the episode in arrays that were read from `origin`, or refuse them."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            observations = _observations(arrays, codec, origin)
            reached = _next_observations(arrays, observations, codec, origin)
            rewards = (
                arrays["rewards"].astype(np.float32, copy=False).ravel() if "rewards" in arrays else None
            )
    except FieldError as error:
        raise RollforgeError(f"{origin} does not fit the env: it {error}") from error
    if rewards is not None:
        require(
            len(observations) - len(rewards) in (0, 1) and len(rewards),  # it may keep the final observation
            f"{origin} has {len(observations)} observations but {len(rewards)} rewards",
        )
        observations = observations[: len(rewards)]
        _require_finite(rewards, "rewards", origin)
    _require_finite(observations, "observations", origin)
    episode = Demonstration(name, observations, rewards=rewards)
    try:
        episode = _with_actions(episode, arrays, codec, origin)
    except FieldError as error:
        episode = dataclasses.replace(episode, action_fault=f"{origin} {error}")
    except RollforgeError as error:
        episode = dataclasses.replace(episode, action_fault=str(error))
    if len(reached) < len(episode):
        return episode
    return dataclasses.replace(episode, next_observations=reached[: len(episode)])


def _next_observations(arrays: Arrays, observations: Array, codec: Codec, origin: str) -> Array:
    """Return those of the arrays, or else the observations from the second on."""
    given = {name.removeprefix("next_"): x for name, x in _field(arrays, "next_observations").items()}
    if not given:
        return observations[1:]
    reached = _observations(given, codec, f"{origin}, among its next_observations,")
    require(
        len(reached) == len(observations),
        f"{origin} has {len(observations)} observations but {len(reached)} next_observations",
    )
    _require_finite(reached, "next_observations", origin)
    return reached


def _groups(codec: Codec) -> dict[str, str]:
    """Return the observation group that each array holds."""
    names = array_names(codec.observation_space, "observations")
    return {name: name.partition(".")[2] or "observation" for name in names}


def _field(arrays: Arrays, field: str) -> dict[str, Array]:
    return {
        name: np.atleast_1d(values)
        for name, values in arrays.items()
        if name.removeprefix("encoded_").partition(".")[0] == field
    }


def _box_of(values: Array) -> Space:
    shape = values.shape[1:] or (1,)
    pixels = spaces.Box(0, 255, shape, np.uint8)
    return pixels if values.dtype == np.uint8 and image_shape(pixels) else spaces.Box(-np.inf, np.inf, shape)


def _space_of(arrays: Arrays, field: str) -> Space:
    boxes = [(name.partition(".")[2], _box_of(values)) for name, values in _field(arrays, field).items()]
    return boxes[0][1] if boxes and not boxes[0][0] else spaces.Dict(boxes)


def _require_finite(values: Array, field: str, origin: str) -> None:
    if not (finite := np.isfinite(values)).all():
        raise RollforgeError(
            f"{origin} has NaN or infinite {field}, first in row {np.argwhere(~finite)[0][0]}"
        )


def _common_length(arrays: Arrays, origin: str) -> int:
    lengths = {name: len(values) for name, values in arrays.items()}
    require(len(set(lengths.values())) == 1, f"{origin} has arrays of unequal lengths, {lengths}")
    return next(iter(lengths.values()))


def _observations(arrays: Arrays, codec: Codec, origin: str) -> Array:
    """Return [T, O]."""
    given, groups = _field(arrays, "observations"), _groups(codec)
    count = _common_length(given, origin)
    require(count and all(each.size for each in given.values()), f"{origin} has no steps")
    if "encoded_observations" in given:
        return _flat_rows(given["encoded_observations"], codec, origin)
    if "observations" in given:
        rows, part = given["observations"], codec.parts.get("observation")
        if isinstance(codec.observation_space, spaces.Box) and len(codec.observation_space.shape) == 1:
            return _flat_rows(rows, codec, origin)  # which makes no copy
        is_own = part and "observations" in groups and math.prod(rows.shape[1:]) == math.prod(part.shape)
        if not is_own or (part and part.moves_channels and rows.ndim == 2 and part.shape[-1] > 1):
            flat = _flat_rows(rows, codec, origin)
            _require_one_order(codec, origin)
            return flat
    missing = [name for name in groups if name not in given]
    require(not missing, f"{origin} has no array named {', '.join(missing)}, only {', '.join(given)}")
    encoded: Array = codec.encode_parts({group: given[name] for name, group in groups.items()}, count)
    return encoded


def _flat_rows(values: Array, codec: Codec, origin: str) -> Array:
    rows, size = values.reshape(len(values), -1), codec.observation_size
    require(
        rows.shape[1] == size,
        f"{origin} has observations of size {rows.shape[1]}, but the env's have size {size}",
    )
    return rows.astype(codec.dtype, copy=False)


def _require_one_order(codec: Codec, origin: str) -> None:
    """Refuse flat rows where Gymnasium's `flatten` and our own vector order their entries differently."""
    groups = _groups(codec)
    reordered = list(codec.parts) != list(groups.values())
    shapes = ", ".join(f"{name} {['T', *codec.parts[group].shape]}" for name, group in groups.items())
    require(
        not (reordered or any(part.moves_channels for part in codec.parts.values())),
        f"{origin} has flat observations, whose order cannot be told: save them as {shapes}".replace(
            "'T'", "T"
        ),
    )


def _with_actions(episode: Demonstration, arrays: Arrays, codec: Codec, origin: str) -> Demonstration:
    given = _field(arrays, "actions")
    if not given:
        return episode
    count = _common_length(given, origin)
    spare = (0, 1) if episode.rewards is None else (0, -1)  # a final observation, or an action for it
    require(count and len(episode) - count in spare, f"{origin} has {len(episode)} steps but {count} actions")
    count = min(count, len(episode))
    given = {name: values[:count].reshape(count, -1) for name, values in given.items()}
    for values in given.values():
        _require_finite(values, "actions", origin)
    mask = arrays.get("action_mask")
    if mask is not None:
        require(
            mask.ndim > 1 and len(mask) - count in (0, 1), f"{origin} needs one action_mask for each step"
        )
        mask = MaskReader(codec.action_space).batch(mask[:count], count)
    actions = _actions(given, codec, origin)
    return dataclasses.replace(
        episode, observations=episode.observations[:count], actions=actions, action_mask=mask
    )


def _actions(given: Arrays, codec: Codec, origin: str) -> Array:
    """Return [T] or [T, A], from arrays of [T, size]."""
    spec = describe_spaces(codec.observation_space, codec.action_space)
    names = array_names(codec.action_space, "actions")
    sizes = [math.prod(leaf.shape or ()) for leaf in codec.action_parts.values()]
    rows = given.get("encoded_actions", given.get("actions"))
    if rows is None:
        missing = [name for name in names if name not in given]
        require(not missing, f"{origin} has no array named {', '.join(missing)}, only {', '.join(given)}")
        parts = [given[name] for name in names]
    elif spec.discrete and rows.shape[1] == 1 and ("encoded_actions" in given or sum(sizes) > 1):
        require(
            np.isin(rows, np.arange(spec.action_size)).all(),
            f"the actions of {origin} must be whole numbers from 0 to {spec.action_size - 1}",
        )
        return rows[:, 0].astype(np.int64)
    else:
        require(
            rows.shape[1] == sum(sizes),
            f"{origin} has actions of size {rows.shape[1]}, but the env's have size {sum(sizes)}",
        )
        if "encoded_actions" in given:
            return np.asarray(rows.clip(spec.action_low, spec.action_high), np.float32)
        parts = np.split(rows, np.cumsum(sizes)[:-1], axis=1)
    return codec.join_actions(dict(zip(codec.action_parts, parts, strict=True)), spec.discrete)
