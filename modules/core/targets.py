"""Target networks: frozen copies that follow the networks which learn."""

import copy
from collections.abc import Iterable
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

from rollforge.modules.core.algorithm import Algorithm

Network = TypeVar("Network", bound=nn.Module)


@torch.no_grad()
def move_target(target: nn.Module, online: nn.Module, rate: float) -> None:
    """Polyak averaging, with `rate` as tau. Buffers, such as a BatchNorm's statistics, are copied."""
    slow: list[Tensor] = list(target.parameters())
    if slow:
        torch._foreach_add_(slow, torch._foreach_sub(list(online.parameters()), slow), alpha=rate)
    for stale, fresh in zip(target.buffers(), online.buffers(), strict=True):
        if stale is not fresh:
            stale.copy_(fresh)


class WithTargets(Algorithm):
    """An algorithm that has target networks."""

    def __init__(self, compile: bool | Literal["auto"] = "auto") -> None:
        super().__init__(compile)
        self._target_parts: list[nn.Module] = []

    def make_target(self, network: Network, shared: Iterable[nn.Module] = ()) -> Network:
        """Return a frozen copy of a network, which trains in eval mode. It keeps the `shared` parts."""
        shared = list(shared)
        target = copy.deepcopy(network, {id(part): part for part in shared})
        kept = {id(module) for part in shared for module in part.modules()}
        for module in (each for each in target.modules() if id(each) not in kept):
            self._target_parts.append(module)
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        return target

    move_target = staticmethod(move_target)

    def on_train_start(self) -> None:
        super().on_train_start()
        for module in self._target_parts:  # any earlier, and Lightning would warn of them
            module.training = False
