"""Multilayer perceptrons."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["tanh", "relu", "silu", "elu"]
ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu, "silu": functional.silu, "elu": functional.elu}


class MLP(nn.Module):
    """Linear layers of `sizes`, from input to output. A single size gives the identity."""

    def __init__(self, sizes: Sequence[int], activation: Activation, activate_output: bool = False) -> None:
        super().__init__()
        self._linears = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
        self.layers = nn.ModuleList(self._linears)
        self._activation = ACTIVATIONS[activation]
        self._activated = len(self._linears) - (not activate_output)

    @property
    def output_layer(self) -> nn.Linear:
        return self._linears[-1]

    def forward(self, x: Tensor) -> Tensor:
        # Calling the layers as modules would double the time of a small batch while acting.
        for index, layer in enumerate(self._linears):
            x = functional.linear(x, layer.weight, layer.bias)
            if index < self._activated:
                x = self._activation(x)
        return x.float() if x.dtype == torch.bfloat16 else x

    def init_orthogonal(self, output_gain: float = math.sqrt(2)) -> None:
        for layer in self._linears:
            nn.init.orthogonal_(layer.weight, output_gain if layer is self.output_layer else math.sqrt(2))
            nn.init.zeros_(layer.bias)
