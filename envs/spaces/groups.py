"""The named parts of an observation, which travel side by side in one flat vector."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Image:
    """How a group's flat values become a picture of [channels, height, width], from 0 to 1."""

    low: float
    high: float
    """The values that become 0 and 1."""
    stored_shape: tuple[int, ...]
    axes: tuple[int, ...]
    """The flat values have `stored_shape`, and this permutation of it puts the channels first."""


@dataclass(frozen=True)
class Group:
    """One part of an observation. A `Dict`'s keys are the names, joined by dots where it is nested."""

    name: str
    shape: tuple[int, ...]
    """As networks see it: an image has its channels first, and a discrete part is one-hot."""
    dtype: Literal["float32", "uint8", "int64"] = "float32"
    """`uint8` means pixels, and `int64` an index."""
    low: float = -math.inf
    high: float = math.inf
    image: Image | None = None
    """Without it, pixels run from 0 to 255, and floats are no image."""
    is_cropped: bool = False
    """See `EnvSpec.crops_images`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" or self.image is not None

    def is_named(self, name: str) -> bool:
        """The name of a nested part stands for all that is in it."""
        return f"{self.name}.".startswith(f"{name}.")


def goal_groups(state_size: int, goal_size: int, tasks: int = 0) -> tuple[Group, ...]:
    """Return the groups of a goal env whose state is one vector. With `tasks`, the last is a task's index."""
    groups = [Group("observation", (state_size,))]
    groups += [Group(name, (goal_size,)) for name in ("achieved_goal", "desired_goal")]
    if tasks:
        groups.append(Group("task", (1,), "int64", 0, tasks - 1))
    return tuple(groups)


def places(groups: Sequence[Group]) -> dict[str, slice]:
    """Return where each group lies in the flat vector."""
    ends = itertools.accumulate(group.size for group in groups)
    return {group.name: slice(end - group.size, end) for group, end in zip(groups, ends, strict=True)}


def vector_size(groups: Sequence[Group]) -> int:
    """Return how many entries of the flat vector belong to no image."""
    return sum(group.size for group in groups if not group.is_image)
