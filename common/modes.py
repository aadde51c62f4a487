"""Switching networks with Dropout or BatchNorm between learning and acting."""

import contextlib
from collections.abc import Iterator

from torch import nn


@contextlib.contextmanager
def eval_mode(policy: object) -> Iterator[None]:
    """Put a policy's networks in eval mode, and then give each of them back the mode that it had."""
    modules = list(policy.modules()) if isinstance(policy, nn.Module) else []
    training = [module for module in modules if module.training]
    if training:
        modules[0].eval()
    try:
        yield
    finally:
        for module in training:
            vars(module)["training"] = True  # Module's own setattr would take most of the time


def varies_with_mode(*networks: nn.Module) -> bool:
    kinds = (type(module).__name__ for network in networks for module in network.modules())
    return any("Dropout" in kind or "BatchNorm" in kind for kind in kinds)
