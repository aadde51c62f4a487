"""What is inferred about an env's spaces: which parts are images, and where its action mask is.

That never changes the flat observation. It only tells the networks what to make of it.
"""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import RollforgeError, require
from rollforge.envs.base import Array, EnvSpec, MaskSource
from rollforge.envs.spaces.groups import Group, Image
from rollforge.envs.spaces.layout import (
    MAX_JOINT_ACTIONS,
    MIN_IMAGE_SIDE,
    Space,
    channels_last,
    is_mask,
    observed_parts,
)
from rollforge.envs.spaces.masks import MASK_PLACES

Ability = Literal["float images", "choices", "masks"]
ABILITIES: frozenset[Ability] = frozenset(["float images", "choices", "masks"])
MaskSetting = Literal["auto", "none", "observation", "info", "method"]
ImageSettings = Mapping[str, bool | Mapping[str, Any]]

_MIN_SIDE_WITHOUT_CHANNELS = 32
"""A smaller matrix of floats is more often a stack of vectors."""
_PIXEL_LIMITS = (-255, 65_535)
_PIXEL_LIMITS_WITHOUT_CHANNELS = (-1, 255)
"""Wider bounds are those of a table, whose entries must be standardised."""


def _has_image_shape(shape: tuple[int, ...]) -> bool:
    sides = shape[-3:-1] if channels_last(shape) else shape[-2:]
    least = _MIN_SIDE_WITHOUT_CHANNELS if len(shape) == 2 else MIN_IMAGE_SIDE
    return 2 <= len(shape) <= 4 and min(sides) >= least


def _has_pixel_bounds(space: Space | None) -> bool:
    """Whether all entries have one pair of bounds, such as a picture's are. Its channels may differ."""
    if not isinstance(space, spaces.Box):
        return isinstance(space, spaces.MultiBinary)
    least, most = _PIXEL_LIMITS_WITHOUT_CHANNELS if len(space.shape) == 2 else _PIXEL_LIMITS
    axes = _channels_first(len(space.shape), _guess_channels_last(space.shape))
    planes = np.array([space.low.transpose(axes), space.high.transpose(axes)], float)
    return bool((planes == planes[..., :1, :1]).all() and least <= planes.min() and planes.max() <= most)


def _value_range(group: Group, seen: Array | None) -> tuple[float, float]:
    """Return the values that become 0 and 1: the space's bounds, unless the env's own values belie them."""
    low, high = (group.low, group.high) if -1e30 < group.low < group.high < 1e30 else (0.0, 1.0)
    if seen is None or not np.isfinite(seen).all():
        return low, high
    least, most = float(seen.min()), float(seen.max())
    if least < low - 2 * (high - low) or most > high + 2 * (high - low):
        return (
            (0.0, 255.0)
            if least >= 0 and most <= 255 and not (seen % 1).any()
            else (min(least, low), max(most, high))
        )
    if (low, high) == (0, 255) and least >= 0 and most <= 1 and (seen % 1).any():
        return 0.0, 1.0
    return low, high


def _guess_channels_last(shape: tuple[int, ...]) -> bool:
    """A square board may have more planes than its side has cells, as chess's (8, 8, 111) has."""
    first, middle, last = (0, *shape)[-3:]
    square = len(shape) > 2 and middle >= MIN_IMAGE_SIDE and (first == middle) != (middle == last)
    return first == middle if square else channels_last(shape)


def _channels_first(count: int, last: bool) -> list[int]:
    axes = list(range(count))
    return [*axes[:-3], axes[-1], *axes[-3:-1]] if last and count > 2 else axes


def _checked(name: str, setting: bool | Mapping[str, Any]) -> Mapping[str, Any]:
    key, given = f"data.images.{name}", {} if isinstance(setting, bool) else setting
    require(given.keys() <= {"range", "channels"}, f"{key} takes range and channels, but has {[*given]}")
    require(given.get("channels", "first") in ("first", "last"), f"{key}.channels must be first or last")
    ends = given.get("range", (0, 1))
    numbers = isinstance(ends, list | tuple) and all(isinstance(x, int | float) for x in ends)
    require(
        numbers and len(ends) == 2 and -math.inf < ends[0] < ends[1] < math.inf,
        f"{key}.range must be the lowest and the highest value, such as [0, 5], but is {ends}",
    )
    return given


def _as_image(group: Group, shape: tuple[int, ...], given: Mapping[str, Any], seen: Array | None) -> Group:
    require(2 <= len(shape) <= 4, f"{group.name} has the shape {list(shape)}, and an image has 2 to 4 axes")
    guess = _guess_channels_last(shape)
    stored = _channels_first(len(shape), channels_last(shape) and group.dtype == "uint8")  # in the vector
    wanted = _channels_first(len(shape), given["channels"] == "last" if "channels" in given else guess)
    *channels, height, width = (shape[axis] for axis in wanted)
    low, high = given.get("range", _value_range(group, seen))
    image = Image(low, high, tuple(shape[axis] for axis in stored), tuple(map(stored.index, wanted)))
    return dataclasses.replace(group, shape=(math.prod(channels), height, width), image=image)


def _read_group(
    group: Group, space: Space | None, settings: ImageSettings, guesses: bool, seen: Array | None
) -> Group:
    shape = tuple(space.shape) if isinstance(space, spaces.Box | spaces.MultiBinary) else group.shape
    guess = guesses and _has_image_shape(shape) and _has_pixel_bounds(space) and not is_mask(group.name)
    setting = settings.get(group.name, group.is_image or guess)
    require(
        setting is not False or not group.is_image,
        f"{group.name} is uint8 pixels. To read it as a vector, add gymnasium.wrappers.FlattenObservation "
        "to data.wrappers",
    )
    return group if setting is False else _as_image(group, shape, _checked(group.name, setting), seen)


def _with_groups(spec: EnvSpec, groups: Iterable[Group]) -> EnvSpec:
    groups = tuple(groups)
    return dataclasses.replace(spec, groups=groups, image_shape=spec.image_shape and groups[0].shape)  # type: ignore[arg-type]


def read_images(
    spec: EnvSpec, space: Space, settings: ImageSettings, guesses: bool, observations: Array | None = None
) -> EnvSpec:
    """Give each image its scale and layout. With `guesses`, a grid of floats may be one too.

    `observations`, [N, O], are some that the env has given.
    """
    names, parts = [group.name for group in spec.groups], dict(observed_parts(space))
    unknown = [name for name in settings if name not in names]
    require(not unknown, f"data.images names {', '.join(unknown)}, but the groups are {', '.join(names)}")
    seen = {} if observations is None else {name: spec.group(observations, name) for name in names}
    groups = (_read_group(x, parts.get(x.name), settings, guesses, seen.get(x.name)) for x in spec.groups)
    return _with_groups(spec, groups)


def choose_mask(
    spec: EnvSpec, offered: Mapping[MaskSource, int], setting: MaskSetting, tried: bool
) -> MaskSource | None:
    """Return where the mask is read. An env that was `tried` may still have one in a later step's `info`."""
    size = sum(spec.action_choices)
    if setting == "auto" or setting == "none":
        return next((source for source in offered if offered[source] == size and setting == "auto"), None)
    may_come = size and (setting == "info" or (setting == "method" and not tried))
    require(
        setting in offered or may_come,
        f"data.action_mask is {setting}, but {MASK_PLACES[setting]} does not exist",
    )
    require(
        offered.get(setting, size) == size,
        f"{MASK_PLACES[setting]} has {offered.get(setting)} entries, but the actions have {size} options",
    )
    return setting


def require_usable_mask(spec: EnvSpec, offered: Mapping[MaskSource, int]) -> None:
    """Refuse an env whose masks all have the wrong length, since a run would take illegal actions."""
    size = sum(spec.action_choices)
    for source, length in offered.items() if size and size not in offered.values() else ():
        raise RollforgeError(
            f"{MASK_PLACES[source]} has {length} entries, but the actions have {size} options: give it one "
            "for each option, or ignore it with --data.action_mask none"
        )


def with_abilities(
    spec: EnvSpec, mask: MaskSource | None, abilities: Collection[Ability], joint: bool, found_no_mask: bool
) -> EnvSpec:
    require(
        not (joint and spec.mixed), f"data.joint_choices needs at most {MAX_JOINT_ACTIONS:,} discrete actions"
    )
    independent = spec.mixed or (len(spec.action_choices) > 1 and not joint)
    return dataclasses.replace(
        spec,
        independent_choices=independent and "choices" in abilities,
        action_mask=mask if "masks" in abilities else None,
        expects_no_mask=found_no_mask and bool(spec.action_choices) and "masks" in abilities,
    )


def as_stored(spec: EnvSpec, plain: EnvSpec, stored: Mapping[str, Any]) -> EnvSpec:
    """Return the spec that a checkpoint's weights were trained with."""
    theirs = {each["name"]: each for each in stored["groups"]}
    crops = stored.get("crops_images", False)

    def then(group: Group) -> Group:
        own = theirs.get(group.name, {})
        group = dataclasses.replace(group, is_cropped=crops)
        if not own.get("image") or math.prod(own["shape"]) != group.size:
            return group
        return dataclasses.replace(group, shape=tuple(own["shape"]), image=Image(**own["image"]))

    return dataclasses.replace(
        _with_groups(spec, map(then, plain.groups)),
        independent_choices=stored["independent_choices"],
        action_mask=(spec.action_mask or stored["action_mask"]) if stored["action_mask"] else None,
        expects_no_mask=stored["expects_no_mask"],
        crops_images=crops,
    )


def inherited(
    spec: EnvSpec, stored: Mapping[str, Any], images: ImageSettings, joint: bool, path: str
) -> dict[str, Any]:
    """Return the spec for a new run that starts from the weights in `path`, as `as_stored` takes it.

    Masks and the images that the run's settings name are the run's own. All else is as it was `stored`.
    """
    require(
        not (joint and stored["independent_choices"]),
        f"data.joint_choices does not fit the weights in {path}, which make each choice by itself",
    )
    groups = {each["name"]: each for each in stored["groups"]}
    for group in (each for each in spec.groups if each.name in images):
        then = groups.get(group.name, {})
        was_image = bool(then.get("image")) or then.get("dtype") == "uint8"
        require(
            not then or (was_image, tuple(then["shape"])) == (group.is_image, group.shape),
            f"data.images.{group.name} does not fit the weights in {path}, which take it as "
            f"{'an image' if was_image else 'a vector'} of the shape {list(then.get('shape', ()))}",
        )
        groups[group.name] = dataclasses.asdict(group)
    own = {"action_mask": spec.action_mask, "expects_no_mask": spec.expects_no_mask}
    return {**stored, **own, "groups": list(groups.values())}


def explain(spec: EnvSpec, offered: Mapping[MaskSource, int]) -> Iterator[str]:
    """Yield a line for each inference, with the setting that changes it."""
    for group in (each for each in spec.groups if each.is_image):
        low, high = (group.image.low, group.image.high) if group.image else (0, 255)
        channels, height, width = group.shape
        yield (
            f"{group.name} is read as an image of {height} x {width} with {channels} "
            f"channel{'s' * (channels > 1)}, and values from {low:g} to {high:g} (data.images)."
        )
    for group in (
        x for x in spec.groups if not (x.is_image or is_mask(x.name)) and _has_image_shape(x.shape)
    ):
        yield f"{group.name} is read as a table of {group.size:,} numbers, and not as an image (data.images)."
    if spec.mixed or len(spec.action_choices) > 1:
        numbers = f"{spec.continuous_size} continuous entries and " * bool(spec.continuous_size)
        how = "each made by itself" if spec.independent_choices else f"as one of {spec.action_size:,}"
        yield f"An action is {numbers}choices among {list(spec.action_choices)} options, {how}."
    if spec.action_mask:
        yield f"Only the actions that {MASK_PLACES[spec.action_mask]} allows are taken (data.action_mask)."
    elif offered:
        (source, size), options = next(iter(offered.items())), sum(spec.action_choices)
        reason = (
            "this run does not use masks (PPO, DQN and R2D2 do, with data.action_mask)"
            if size == options
            else f"it has {size} entries, and the actions have {options} options"
        )
        yield f"Illegal actions may be taken: {MASK_PLACES[source]} is ignored, since {reason}."


OTHER_UNITS_REMEDY = "restore them, or train a new run from these weights with --run.init_from"


def require_as_trained(spec: EnvSpec, stored: Mapping[str, Any]) -> None:
    """Refuse observations that the weights cannot take, and actions that have other units."""
    for name in ("observation_size", "action_size", "discrete", "action_choices"):
        now = getattr(spec, name)
        then = stored.get(name, now)
        require(np.array_equal(then, now), f"the checkpoint's env has {name} {then}, but this env has {now}")
    theirs = [(group["name"], tuple(group["shape"])) for group in stored.get("groups", ())]
    ours = [(group.name, group.shape) for group in spec.groups]
    require(
        len(theirs) < 2 or theirs == ours,
        f"the checkpoint's env has the groups {theirs}, but this env has {ours}",
    )
    old_bounds = zip(stored["action_low"], stored["action_high"], strict=True)
    new_bounds = zip(spec.action_low, spec.action_high, strict=True)
    for index, (old, new) in enumerate(zip(old_bounds, new_bounds, strict=False)):
        require(
            np.allclose(old, new, rtol=1e-6, atol=0),
            f"the policy learned action {index} within the bounds [{old[0]:g}, {old[1]:g}], and its outputs "
            f"would mean something else within this env's [{new[0]:g}, {new[1]:g}]: {OTHER_UNITS_REMEDY}",
        )
