"""A TorchRL env's specs as Gymnasium's spaces, which is how the rest of rollforge knows any env."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torchrl import data as specs

from rollforge.envs.base import EnvError
from rollforge.envs.spaces.layout import Space


def _array(tensor: Tensor) -> Any:
    return tensor.numpy(force=True)


def _one_hot_sizes(spec: Any) -> list[int]:
    return [int(each) for each in spec.nvec] if isinstance(spec, specs.MultiOneHot) else [int(spec.shape[-1])]


def space_of(spec: Any, name: str, is_action: bool = False) -> Space:
    """A one-hot observation stays a vector, and a one-hot action becomes an index."""
    if isinstance(spec, specs.Composite):
        return spaces.Dict({key: space_of(part, key, is_action) for key, part in spec.items()})
    shape = tuple(spec.shape)
    if min(shape, default=1) < 1:
        raise EnvError(
            f"{name} has the shape {list(shape)}, but every observation and action needs a fixed one"
        )
    if isinstance(spec, specs.OneHot) and is_action:
        sizes = np.tile(_one_hot_sizes(spec), (*shape[:-1], 1))
        return spaces.Discrete(sizes.item()) if sizes.size == 1 else spaces.MultiDiscrete(sizes)
    if isinstance(spec, specs.OneHot | specs.Binary) or spec.dtype == torch.bool:
        return spaces.MultiBinary(shape or 1)
    if isinstance(spec, specs.MultiCategorical):
        return spaces.MultiDiscrete(np.broadcast_to(_array(spec.nvec), shape))
    if isinstance(spec, specs.Categorical):
        return spaces.MultiDiscrete(np.full(shape, spec.n)) if np.prod(shape) > 1 else spaces.Discrete(spec.n)
    if isinstance(spec, specs.Bounded) and (is_action or spec.dtype == torch.uint8):
        low, high = (np.broadcast_to(_array(each), shape).copy() for each in (spec.low, spec.high))
        return spaces.Box(low, high, shape, low.dtype)
    if isinstance(spec, specs.Bounded):
        low, high = (np.broadcast_to(_array(each.float()), shape).copy() for each in (spec.low, spec.high))
        return spaces.Box(low, high, shape)
    if isinstance(spec, specs.Unbounded) and spec.dtype == torch.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    if isinstance(spec, specs.Unbounded):
        return spaces.Box(-np.inf, np.inf, shape)
    raise EnvError(
        f"{name} has a {type(spec).__name__} spec, which is not supported: drop it with a transform"
    )


def encoded(spec: Any, values: Tensor) -> Tensor:
    """Turn a batch of actions in `space_of` a spec into the spec's own shape and type."""
    if isinstance(spec, specs.OneHot):
        sizes = _one_hot_sizes(spec)
        indices = values.reshape(-1, len(sizes)).split(1, 1)
        parts = [x == torch.arange(n, device=values.device) for x, n in zip(indices, sizes, strict=True)]
        values = torch.cat(parts, 1)
    return values.reshape(-1, *spec.shape).to(spec.dtype)
