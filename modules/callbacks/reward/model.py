"""A learned reward of the observation and the action. `E` members."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.ensemble import EnsembleMLP
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import Standardizer

Offset = Literal["raw", "sigmoid", "centred"] | float


class RewardNetwork(nn.Module):
    """Its `I` inputs are an observation, and then the `action_size` features of an action."""

    def __init__(
        self,
        observation_size: int,
        hidden_sizes: Sequence[int],
        activation: Activation,
        members: int,
        action_size: int = 0,
        spread_penalty: float = 0.0,
    ) -> None:
        super().__init__()
        self.shape = {
            "observation_size": observation_size,
            "hidden_sizes": list(hidden_sizes),
            "activation": activation,
            "members": members,
            "action_size": action_size,
            "spread_penalty": spread_penalty,
        }
        """The arguments that rebuild it."""
        self.action_size, self._spread_penalty = action_size, spread_penalty
        self.inputs, self.outputs = Standardizer(observation_size + action_size), Standardizer(members)
        self.ensemble = EnsembleMLP(members, [observation_size + action_size, *hidden_sizes, 1], activation)

    def scores(self, inputs: Tensor) -> Tensor:
        """Return each member's output, [E, ...], for inputs [..., I]."""
        scores: Tensor = self.ensemble(self.inputs(inputs).reshape(-1, inputs.shape[-1]))
        return scores.view(-1, *inputs.shape[:-1])

    @torch.no_grad()
    def calibrate(self, inputs: Tensor) -> None:
        """Measure each member's mean and standard deviation on the ranked steps, [N, I]."""
        self.outputs.fit(torch.cat([self.scores(block).T for block in inputs.split(4096)]))

    @torch.no_grad()
    def standardised(self, inputs: Tensor) -> Tensor:
        """Return each member's reward, [..., E], in the units that `calibrate` has measured."""
        return self.outputs.forward(self.scores(inputs.to(self.inputs.shift.device)).movedim(0, -1))

    def _mean_and_spread(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        members = self.standardised(inputs)
        mean = members.mean(-1)
        return mean, (members - mean[..., None]).square().mean(-1).sqrt()

    @torch.no_grad()
    def forward(self, inputs: Tensor, offset: Offset) -> Tensor:
        """Return the ensemble's reward. Snippets of equal length leave its zero open: `offset` sets it."""
        if offset == "raw":
            raw = self.scores(inputs).movedim(0, -1).mean(-1)
            if self._spread_penalty:
                raw -= self._spread_penalty * self.outputs.scale.mean() * self._mean_and_spread(inputs)[1]
            return raw
        mean, spread = self._mean_and_spread(inputs)
        centred = mean - self._spread_penalty * spread
        if offset == "sigmoid":
            return centred.sigmoid()
        return centred if offset == "centred" else centred + offset

    def fitted_offset(self) -> Tensor:
        """Return what centring took away. It is the pay for a step, where rankings have settled that."""
        return (self.outputs.shift / self.outputs.scale).mean()


def action_features(action: Tensor, spec: EnvSpec) -> Tensor:
    """Return actions in the env's units as vectors, [..., A]. A discrete one becomes one-hot."""
    if spec.discrete:
        return (action[..., None] == torch.arange(spec.action_size, device=action.device)).float()
    return action.float()
