"""Multilayer perceptrons, alone or as an ensemble that takes one batched product per layer."""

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


class EnsembleMLP(nn.Module):
    """`members` independent networks. Every parameter's first axis is the member."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Activation, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.members = members
        self._activation = ACTIVATIONS[activation]
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()
        for fan_in, fan_out in itertools.pairwise(sizes):
            bound = fan_in**-0.5  # as in nn.Linear
            self.weights.append(torch.empty(members, fan_in, fan_out).uniform_(-bound, bound))
            self.biases.append(torch.empty(members, 1, fan_out).uniform_(-bound, bound))
        normalized = sizes[1:-1] if layer_norm else ()
        self.gains = nn.ParameterList(torch.ones(members, 1, size) for size in normalized)
        self.offsets = nn.ParameterList(torch.zeros(members, 1, size) for size in normalized)

    def forward(self, x: Tensor) -> Tensor:
        """Map [N, I], or one batch per member, [members, N, I], to [members, N, O]."""
        return self.head(self.features(x))

    def features(self, x: Tensor) -> Tensor:
        """Return the last hidden layer, [members, N, width]."""
        x = x.expand(self.members, *x.shape[-2:])
        for index in range(len(self.weights) - 1):
            x = (
                torch.bmm(x, self.weights[index]) + self.biases[index]
            )  # compiled, the sum fuses with the rest
            if self.gains:
                x = functional.layer_norm(x, x.shape[-1:]) * self.gains[index] + self.offsets[index]
            x = self._activation(x)
        return x

    def head(self, features: Tensor) -> Tensor:
        output: Tensor = torch.bmm(features, self.weights[-1]) + self.biases[-1]
        return output
