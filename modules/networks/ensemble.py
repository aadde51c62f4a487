"""Several perceptrons of one shape, evaluated as one batched product per layer."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.modules.networks.mlp import ACTIVATIONS, Activation


class EnsembleMLP(nn.Module):
    """`members` independent networks. Every parameter's first axis is the member."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Activation, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.members, self._activation = members, ACTIVATIONS[activation]
        self.weights, self.biases = nn.ParameterList(), nn.ParameterList()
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
