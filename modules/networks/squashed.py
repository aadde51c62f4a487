"""SAC's actor: a Gaussian squashed into (-1, 1)."""

import math
import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.builder import build_network, output_layer
from rollforge.modules.networks.distributions import gaussian_log_prob
from rollforge.modules.networks.settings import NetworkSettings

_NEAR_BOUND = 0.99


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh(mean + std * noise) and its log-density, in a form that is exact where tanh saturates."""
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), gaussian_log_prob(noise, log_std) - log_slope.sum(-1)


def from_gaussian(policy: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a policy's weights with a `SquashedActor` in place of PPO's `actor` and `distribution`."""
    weights = {re.sub(r"^actor\.", "actor.body.", name): values for name, values in policy.items()}
    weight, bias = [name for name in weights if name.startswith("actor.")][-2:]
    log_std = weights.pop("distribution.log_std", weights[bias])  # without one, the shapes will not match
    return weights | {
        weight: torch.cat([weights[weight], torch.zeros_like(weights[weight])]),
        bias: torch.cat([weights[bias], log_std]),
    }


class SquashedActor(nn.Module):
    """With `gives_actions`, the network's mean is the action itself, as that of a clone is."""

    def __init__(
        self,
        groups: Sequence[Group],
        settings: NetworkSettings,
        hidden_sizes: Sequence[int],
        action_size: int,
        gives_actions: bool = False,
    ) -> None:
        super().__init__()
        self._gives_actions = gives_actions
        self.body = build_network(groups, settings, 2 * action_size, hidden_sizes)
        for parameter in output_layer(self.body).parameters():
            nn.init.uniform_(parameter, -0.003, 0.003)

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and log standard deviation, before the squashing."""
        mean, log_std = self.body(observation).chunk(2, dim=-1)
        if self._gives_actions:  # atanh, continued by a straight line so that a gradient remains
            inside = mean.clamp(-_NEAR_BOUND, _NEAR_BOUND)
            mean = 0.5 * ((1 + inside) / (1 - inside)).log() + (mean - inside)
        return mean, log_std.clamp(-20.0, 2.0)

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return an action that is differentiable in the weights, and its log-probability."""
        mean, log_std = self(observation)
        return squashed_sample(mean, log_std, noise)
