"""A learned reward of the observation and the action. `E` members."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group, places
from rollforge.modules.callbacks.reward.sparse import Terms
from rollforge.modules.networks.builder import build_network
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import Standardizer
from rollforge.modules.networks.settings import NetworkSettings

Offset = Literal["raw", "sigmoid", "centred"] | float


class RewardNetwork(nn.Module):
    """An ensemble whose `I` inputs are an observation, and then the `action_size` features of an action.

    The members share the encoders of the observation's `groups`. Without `conv_channels`, an image is read as
    a plain vector. `settings` has the user's own modules, which no file can store. A `sparse` one has `Terms`
    in place of layers.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        hidden_sizes: Sequence[int],
        activation: Activation,
        members: int,
        action_size: int = 0,
        spread_penalty: float = 0.0,
        conv_channels: Sequence[int] | None = None,
        inputs: list[str] | None = None,
        sparse: bool = False,
        settings: NetworkSettings | None = None,
    ) -> None:
        super().__init__()
        self.observation_size = sum(group.size for group in groups)
        self.shape = {
            "hidden_sizes": list(hidden_sizes),
            "activation": activation,
            "members": members,
            "action_size": action_size,
            "spread_penalty": spread_penalty,
            "conv_channels": None if conv_channels is None else list(conv_channels),
            "inputs": inputs,
            "sparse": sparse,
        }
        """The arguments that rebuild it for the same groups."""
        self.action_size = action_size
        self._spread_penalty = spread_penalty
        groups = [dataclasses.replace(group, is_cropped=False) for group in groups]  # it outlives its run
        if conv_channels is None:
            groups = [Group(group.name, group.shape) for group in groups]
        self._images = [places(groups)[group.name] for group in groups if group.is_image]
        self.inputs = Standardizer(self.observation_size + action_size)
        self.outputs = Standardizer(members)
        settings = dataclasses.replace(
            settings or NetworkSettings(), inputs=inputs, hidden_sizes=None, activation=None
        )
        self.ensemble: nn.Module
        if sparse:
            self.ensemble = Terms(self.observation_size, action_size)
            return
        self.ensemble = build_network(
            groups,
            settings,
            1,
            hidden_sizes,
            activation,
            extra_size=action_size,
            members=members,
            conv_channels=conv_channels or (),
        )

    def fit_inputs(self, rows: Tensor) -> None:
        """Standardise the inputs on these rows, [N, I]. Images are left to their encoders."""
        self.inputs.fit(rows)
        for place in self._images:
            self.inputs.shift[place] = 0.0
            self.inputs.scale[place] = 1.0

    def squared_weights(self) -> Tensor:
        """Return the squared norm of the weights, without the biases."""
        weights = [values for name, values in self.ensemble.named_parameters() if "weight" in name]
        return torch.stack([each.square().sum() for each in weights]).sum()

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

    def _mean_and_std(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        members = self.standardised(inputs)
        mean = members.mean(-1)
        return mean, (members - mean[..., None]).square().mean(-1).sqrt()

    @torch.no_grad()
    def forward(self, inputs: Tensor, offset: Offset) -> Tensor:
        """Return the ensemble's reward. Snippets of equal length leave its zero open: `offset` sets it."""
        if offset == "raw":
            raw = self.scores(inputs).movedim(0, -1).mean(-1)
            if self._spread_penalty:
                raw -= self._spread_penalty * self.outputs.scale.mean() * self._mean_and_std(inputs)[1]
            return raw
        mean, std = self._mean_and_std(inputs)
        centred = mean - self._spread_penalty * std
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
