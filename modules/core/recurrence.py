"""Learning on-policy through an actor's and a critic's memories. `B` envs, and `N` rows of a minibatch."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rollforge.datamodules.protocols import Arrays, Tensors
from rollforge.envs.base import Array
from rollforge.modules.networks.builder import memory_shape, unroll


class Recurrence:
    """Runs one network with its state. For a network without a memory, it is a plain call.

    A chunk has each step's state under `name`, and the state after that step under `next_<name>`.

    Args:
        name: What the state is called.
        network: The network whose state this is.
    """

    def __init__(self, name: str, network: nn.Module) -> None:
        self.name, self._shape = name, memory_shape(network)
        self.size = math.prod(self._shape)

    def initial_state(self, memory: Arrays, is_first: Array) -> Arrays:
        """Return the state that each env acts from, which is 0 at an episode's start."""
        if not self.size:
            return {}
        kept = memory.get(f"next_{self.name}", np.zeros((len(is_first), self.size), np.float32))
        return {self.name: np.where(is_first[:, None], np.float32(0), kept)}

    def initial_state_on_device(self, memory: Tensors, is_first: Tensor) -> Tensors:
        """Return the state that each env acts from, on the device."""
        if not self.size:
            return {}
        kept = memory.get(f"next_{self.name}", torch.zeros(len(is_first), self.size, device=is_first.device))
        return {self.name: kept.masked_fill(is_first[:, None], 0.0)}

    def step(
        self, network: nn.Module, inputs: Tensor, state: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the outputs of one step, for any batch shape, and the next state under its name."""
        if not self.size:
            return network(inputs), {}
        assert state is not None, f"a network with a memory needs its {self.name}"
        rows = inputs.reshape(-1, 1, inputs.shape[-1])
        outputs, after = unroll(network, rows, state.reshape(-1, *self._shape))
        return outputs.reshape(*inputs.shape[:-1], -1), {f"next_{self.name}": after.reshape(state.shape)}

    def unroll(self, network: nn.Module, inputs: Tensor, batch: Mapping[str, Tensor], steps: int) -> Tensor:
        """Return the outputs, [N, ...], for rows that are sequences of `steps`, one after another."""
        if not self.size:
            return network(inputs)  # type: ignore[no-any-return]
        state, is_first = (
            batch[self.name][::steps].unflatten(1, self._shape),
            batch["is_first"].view(-1, steps),
        )
        return unroll(network, inputs.unflatten(0, (-1, steps)), state, is_first)[0].flatten(0, 1)
