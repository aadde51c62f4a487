"""Making the encoders and bodies that users bring."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.errors import RollforgeError, require
from rollforge.common.modes import eval_mode

_TRIAL_ROWS = 3


def make_own(
    make: Callable[..., nn.Module], role: str, entry: tuple[int, ...], **given: Any
) -> tuple[nn.Module, int]:
    """Return a user's module, and how many features it gives for one input of shape `entry`."""
    try:
        module = make(**given)
        require(isinstance(module, nn.Module), f"{role} must be an nn.Module, but is {module!r}")
        with eval_mode(module), torch.no_grad():
            output = module(torch.zeros(_TRIAL_ROWS, *entry))
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        arguments = ", ".join(f"{name}={value}" for name, value in given.items())
        raise RollforgeError(
            f"{role}, made with {arguments}, fails on inputs of shape {[_TRIAL_ROWS, *entry]}: "
            + " ".join(str(error).split())
        ) from error
    require(
        isinstance(output, Tensor) and output.ndim > 1 and len(output) == _TRIAL_ROWS,
        f"{role} must return one tensor with a row for each input, but {type(module).__name__} does not",
    )
    return module, output[0].numel()


def call_own(module: nn.Module, values: Tensor, entry: tuple[int, ...]) -> Tensor:
    """Map [..., size] to [..., features], through a module that takes [N, *entry]."""
    output: Tensor = module(values.reshape(-1, *entry))
    return output.flatten(1).unflatten(0, values.shape[:-1]) if values.ndim > 1 else output.flatten()
