"""The probabilistic dynamics ensemble of MBPO (Janner et al. 2019). `E` members, `N` rows."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.mlp import EnsembleMLP
from rollforge.modules.networks.normalizer import Standardizer

MeanLoss = Literal["squared_error", "likelihood"]


def bound_log_variance(raw: Tensor) -> Tensor:
    """Keep a log-variance softly within (-10, 0.5)."""
    return -10 + functional.softplus(0.5 - functional.softplus(0.5 - raw) + 10)


class Dynamics(nn.Module):
    """Predicts (reward, change of observation) from (observation, action).

    `ensemble` is trained. `elites` is a frozen copy of its best members, and makes all predictions.
    Where the env has no known termination rule, one more output is the logit of terminating.
    """

    alive_bounds: Tensor

    def __init__(self, spec: EnvSpec, members: int, elites: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.size = 1 + spec.observation_size
        self.learns_termination = spec.alive_bounds is None
        self.register_buffer("alive_bounds", torch.tensor(spec.alive_bounds or [[-math.inf], [math.inf]]))
        sizes = [
            spec.observation_size + spec.action_size,
            *hidden_sizes,
            2 * self.size + self.learns_termination,
        ]
        self.inputs, self.targets = Standardizer(sizes[0]), Standardizer(self.size)
        self.ensemble = EnsembleMLP(members, sizes, "silu")
        self.elites = EnsembleMLP(elites, sizes, "silu").requires_grad_(False)
        for weight, bias in zip(self.ensemble.weights, self.ensemble.biases, strict=True):
            std = 0.5 / math.sqrt(weight.shape[1])
            nn.init.trunc_normal_(weight, std=std, a=-2 * std, b=2 * std)
            nn.init.zeros_(bias)
        if self.learns_termination:  # until the data say otherwise, episodes go on
            nn.init.constant_(self.ensemble.biases[-1][..., -1], -4.0)

    def loss(self, inputs: Tensor, targets: Tensor, terminated: Tensor, mean_loss: MeanLoss) -> Tensor:
        """Return the sum of the members' losses on standardised rows, [E, N, ...].

        The Gaussian likelihood divides each error by its variance, so it neglects the hardest rows.
        With `squared_error` it trains only the variance's own output weights, and cannot move the mean.
        """
        features = self.ensemble.features(inputs)
        output = self.ensemble.head(features)
        error = (output[..., : self.size] - targets).square()
        if mean_loss == "likelihood":
            terms = self._surprise(error, output)
        else:
            terms = error + self._surprise(error.detach(), self.ensemble.head(features.detach()))
        loss = terms.mean((1, 2)).sum()
        if self.learns_termination:
            surprise = functional.binary_cross_entropy_with_logits(output[..., -1], terminated.float())
            loss = loss + self.ensemble.members * surprise
        return loss

    def _log_variance(self, output: Tensor) -> Tensor:
        return bound_log_variance(output[..., self.size : 2 * self.size])

    def _surprise(self, error: Tensor, output: Tensor) -> Tensor:
        """Return twice the Gaussian negative log-likelihood of squared errors, up to a constant."""
        log_variance = self._log_variance(output)
        return error * (-log_variance).exp() + log_variance

    def weight_penalty(self) -> Tensor:
        """Return MBPO's L2 penalty, which grows with depth: 2.5, 5, 7.5, 7.5 and 10, times 1e-5."""
        decays = [2.5e-5 * min(depth, 3) for depth in range(1, len(self.ensemble.weights))] + [1e-4]
        pairs = zip(decays, self.ensemble.weights, strict=True)
        return torch.stack([decay / 2 * weight.square().sum() for decay, weight in pairs]).sum()

    @torch.no_grad()
    def errors(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Return each member's mean squared error on standardised rows, [E]."""
        blocks = zip(inputs.split(1024), targets.split(1024), strict=True)
        sums = [(self.ensemble(x)[..., : self.size] - y).square().sum((1, 2)) for x, y in blocks]
        return torch.stack(sums).sum(0) / targets.numel()

    @torch.no_grad()
    def choose_elites(self, members: Tensor) -> None:
        for frozen, trained in zip(self.elites.parameters(), self.ensemble.parameters(), strict=True):
            frozen.copy_(trained[members])

    def forward(
        self, observation: Tensor, action: Tensor, draw: Tensor, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a random elite's prediction for each row: reward, next observation, terminated.

        It is the elite's mean or, given standard normal `noise`, [N, 1 + O], a sample of its Gaussian.
        The rows are rotated by `draw`, a scalar uniform on [0, 1), and dealt to the elites in equal
        blocks. So each row's elite is uniform, and each row passes through that one only.
        """
        count, elites = len(observation), self.elites.members
        places = torch.arange(elites * math.ceil(count / elites), device=observation.device)
        turn = (draw * len(places)).long()
        inputs = self.inputs(torch.cat([observation, action], dim=-1)).clamp(
            -1e4, 1e4
        )  # so nothing overflows
        dealt = inputs[((places + len(places) - turn) % len(places)).clamp(max=count - 1)]
        output = self.elites(dealt.view(elites, -1, inputs.shape[-1])).flatten(0, 1)
        output = output[(places[:count] + turn) % len(places)]

        prediction = output[:, : self.size]
        if noise is not None:
            prediction = prediction + (0.5 * self._log_variance(output)).exp() * noise
        prediction = prediction * self.targets.scale + self.targets.shift
        finite = prediction.isfinite().all(-1)
        prediction = torch.where(finite[:, None], prediction, 0.0)
        next_observation = observation + prediction[:, 1:]
        low, high = self.alive_bounds
        alive = finite & ((low < next_observation) & (next_observation < high)).all(-1)
        if self.learns_termination:
            alive = alive & (output[:, -1] < 0)
        return prediction[:, 0], next_observation, ~alive
