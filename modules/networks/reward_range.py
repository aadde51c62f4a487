"""The range of the rewards so far, which frees a critic from the reward's unit."""

import torch
from torch import Tensor, nn

from rollforge.common.ranks import max_over_ranks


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

    def forward(self, reward: Tensor) -> Tensor:
        """Divide rewards by the largest absolute one so far. They are 0 until a step has paid anything."""
        unit = torch.maximum(-self.low, self.high)
        return torch.where(unit > 0, reward / unit, 0.0)
