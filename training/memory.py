"""Building a run's networks, with its memory counted before it is allocated."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rollforge.common.memory import MemoryEstimate
from rollforge.modules.core.hooks import NeedsMemory
from rollforge.training.config.config import Parts

_WEIGHTS = "the networks' sizes, such as model.hidden_sizes"
_COPIES_IN_TRAINING = 4
"""A weight, its gradient and Adam's two moments."""


def attach_for_training(parts: Parts, ranks_on_this_machine: int) -> None:
    """Have the algorithm build its networks, or refuse a run that is sure not to fit."""
    model, data, estimate = parts.model, parts.data, MemoryEstimate(ranks_on_this_machine)
    estimate.add(data.memory_needs())
    for callback in parts.callbacks:
        if isinstance(callback, NeedsMemory):
            estimate.add(callback.memory_needs(data.spec))
    with _WatchAllocations(lambda size: estimate.add({_WEIGHTS: size * _COPIES_IN_TRAINING})):
        model.attach(data)
    # A batch has its rows, and each layer's output for them, which is as wide as the layer's bias.
    widths = sum(x.numel() for name, x in model.named_parameters() if x.requires_grad and "bias" in name)
    row = 4 * (data.spec.observation_size + widths)
    if isinstance(rows := getattr(model, "batch_size", None), int):
        estimate.add({"model.batch_size": row * rows})


def attach_for_acting(parts: Parts, episodes: int) -> None:
    """Build the networks of a policy that only plays `episodes`, and so has no replay or gradients."""
    estimate = MemoryEstimate()
    estimate.add({"data.num_eval_envs": min(episodes, parts.data.num_eval_envs) * parts.data.env_bytes})
    with _WatchAllocations(lambda size: estimate.add({_WEIGHTS: size})):
        parts.model.attach(parts.data, training=False)


class _WatchAllocations(TorchFunctionMode):
    """Reports the bytes of each new tensor first. So it covers a user's own layers, whatever they are."""

    _FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)

    def __init__(self, report: Callable[[int], None]) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in self._FACTORIES:
            shape = kwargs.get("size", args[0] if args and isinstance(args[0], tuple | list) else args)
            self._report(math.prod(map(int, shape)) * (kwargs.get("dtype") or torch.float32).itemsize)
        return function(*args, **kwargs)
