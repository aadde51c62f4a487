"""SAC's actor: a Gaussian squashed into (-1, 1)."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.builder import build_network, output_layer
from rollforge.modules.networks.distributions import gaussian_log_prob
from rollforge.modules.networks.settings import NetworkSettings


def squashed_sample(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return tanh(mean + std * noise) and its log-density, in a form that is exact where tanh saturates."""
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), gaussian_log_prob(noise, log_std) - log_slope.sum(-1)


def from_gaussian(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights of a `SquashedActor` that acts as PPO's `actor` and `distribution` do under tanh."""
    body = {f"body.{key[6:]}": values for key, values in weights.items() if key.startswith("actor.")}
    weight, bias = list(body)[-2:]
    log_std = weights.get("distribution.log_std", body[bias])  # without one, the shapes will not match
    return body | {
        weight: torch.cat([body[weight], torch.zeros_like(body[weight])]),
        bias: torch.cat([body[bias], log_std]),
    }


class SquashedActor(nn.Module):
    def __init__(
        self,
        groups: Sequence[Group],
        settings: NetworkSettings,
        hidden_sizes: Sequence[int],
        action_size: int,
    ) -> None:
        super().__init__()
        self.body = build_network(groups, settings, 2 * action_size, hidden_sizes)
        for parameter in output_layer(self.body).parameters():
            nn.init.uniform_(parameter, -0.003, 0.003)

    def forward(self, observation: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and log standard deviation, before the squashing."""
        mean, log_std = self.body(observation).chunk(2, dim=-1)
        return mean, log_std.clamp(-20.0, 2.0)

    def sample(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return an action that is differentiable in the weights, and its log-probability."""
        mean, log_std = self(observation)
        return squashed_sample(mean, log_std, noise)
