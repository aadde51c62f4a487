"""Statistics that take the unit out of a task's rewards. `B` envs, `T` steps."""

import torch
from torch import Tensor, nn

from rollforge.common.ranks import max_over_ranks
from rollforge.modules.losses.returns import discounted_sum
from rollforge.modules.networks.normalizer import RunningMoments

_LEAST_DECAY = 1e-3
"""Undiscounted returns are taken to span 1,000 steps."""


class ReturnScale(RunningMoments):
    """`scale` is the standard deviation of G = gamma * G + r, over all steps of all ranks so far.

    It is larger where that is needed to keep the largest return within ±`limit`. Only rewards enter it, and
    no critic's estimate, so it cannot feed on itself.
    """

    largest_return: Tensor
    largest_reward: Tensor

    def __init__(self, gamma: float, limit: float = 5.0) -> None:
        super().__init__()
        self.gamma = gamma
        self.limit = limit
        self.register_buffer("largest_return", torch.zeros(()))
        self.register_buffer("largest_reward", torch.zeros(()))
        self.running: Tensor | None = None
        """G of each env of this rank, [B]. The algorithm's checkpoint keeps it."""

    @property
    def unit(self) -> Tensor:
        """The reward that counts as 1, if returns are to have a standard deviation of 10."""
        return self.scale / 10.0

    def standard_deviation(self) -> Tensor:
        return torch.maximum(super().standard_deviation(), self.largest_return / self.limit)

    def observe(self, reward: Tensor, is_first: Tensor) -> None:
        """Merge in a chunk, [B, T]. Every rank must call this."""
        if self.running is None or len(self.running) != len(reward):  # a resume may change the number of envs
            self.running = torch.zeros_like(reward[:, 0])
        terms = torch.cat([self.running.to(reward.device)[:, None], reward], dim=1)
        discount = self.gamma * ~torch.cat([is_first[:, :1], is_first], dim=1)
        returns = discounted_sum(terms.flip(1), discount.flip(1))[:, :-1]  # the latest step comes first
        self.running = returns[:, 0].clone()
        self.largest_return.clamp_(min=max_over_ranks(returns.abs().max()))
        self.largest_reward.clamp_(min=max_over_ranks(reward.abs().max()))
        self.update(returns)

    def forget(self) -> None:
        for statistic in (self.count, self.mean, self.largest_return, self.largest_reward):
            statistic.zero_()
        self.running = None

    def allow_for(self, replayed: Tensor) -> None:
        """Make room for the largest of some replayed rewards, as if its excess were paid at every step.

        Hindsight and reward models relabel the replay, and so may pay more than was ever collected.
        """
        excess = max_over_ranks(replayed.abs().max()) - self.largest_reward
        self.largest_return.clamp_(min=excess / max(1 - self.gamma, _LEAST_DECAY))
        self.refresh_scale()


class RewardRange(nn.Module):
    """Tracks the least and the most that a step has paid on any rank. The range always includes 0."""

    low: Tensor
    high: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("low", torch.zeros(()))
        self.register_buffer("high", torch.zeros(()))

    def update(self, rewards: Tensor) -> None:
        """Widen the range to hold these rewards. Every rank must call this."""
        self.low.clamp_(max=-max_over_ranks(-rewards.min()))
        self.high.clamp_(min=max_over_ranks(rewards.max()))

    def forget(self) -> None:
        self.low.zero_()
        self.high.zero_()

    def forward(self, reward: Tensor) -> Tensor:
        """Divide rewards by the largest absolute one so far. They are 0 until a step has paid anything."""
        unit = torch.maximum(-self.low, self.high)
        return torch.where(unit > 0, reward / unit, 0.0)
