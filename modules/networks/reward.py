"""A learned reward of the observation. `E` members."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rollforge.modules.networks.ensemble import EnsembleMLP
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import Standardizer

Offset = Literal["raw", "sigmoid", "centred"] | float


class RewardNetwork(nn.Module):
    def __init__(
        self, observation_size: int, hidden_sizes: Sequence[int], activation: Activation, members: int
    ) -> None:
        super().__init__()
        self.shape = {
            "observation_size": observation_size,
            "hidden_sizes": list(hidden_sizes),
            "activation": activation,
            "members": members,
        }
        """The arguments that rebuild it."""
        self.inputs, self.outputs = Standardizer(observation_size), Standardizer(members)
        self.ensemble = EnsembleMLP(members, [observation_size, *hidden_sizes, 1], activation)

    def scores(self, observation: Tensor) -> Tensor:
        """Return each member's output, [E, ...], for observations [..., O]."""
        scores: Tensor = self.ensemble(self.inputs(observation).reshape(-1, observation.shape[-1]))
        return scores.view(-1, *observation.shape[:-1])

    @torch.no_grad()
    def calibrate(self, observations: Tensor) -> None:
        """Measure each member's mean and spread on the demonstrations' observations, [N, O]."""
        self.outputs.fit(torch.cat([self.scores(block).T for block in observations.split(4096)]))

    @torch.no_grad()
    def forward(self, observation: Tensor, offset: Offset) -> Tensor:
        """Return the ensemble's reward. Snippets of equal length leave its zero open: `offset` sets it."""
        scores = self.scores(observation).movedim(0, -1)
        if offset == "raw":
            return scores.mean(-1)
        centred: Tensor = self.outputs(scores).mean(-1)
        if offset == "sigmoid":
            return centred.sigmoid()
        return centred if offset == "centred" else centred + offset
