"""The divisor that makes a task's returns fit a categorical critic. `B` envs, `T` steps."""

import torch
from torch import Tensor, nn

from rollforge.common.ranks import max_over_ranks
from rollforge.modules.losses.returns import discounted_sum
from rollforge.modules.networks.normalizer import RunningMoments


class ReturnScale(nn.Module):
    """Divides rewards by the standard deviation of G = gamma * G + r, over all steps of all ranks so far.

    It divides by more where that is needed to keep the largest return within ±`limit`.
    """

    largest_return: Tensor
    largest_reward: Tensor

    def __init__(self, gamma: float, limit: float) -> None:
        super().__init__()
        self.gamma, self.limit, self.moments = gamma, limit, RunningMoments()
        self.register_buffer("largest_return", torch.zeros(()))
        self.register_buffer("largest_reward", torch.zeros(()))

    @property
    def divisor(self) -> Tensor:
        return torch.maximum(self.moments.scale, self.largest_return / self.limit)

    def observe(self, reward: Tensor, is_first: Tensor, running: Tensor) -> Tensor:
        """Merge in a chunk, [B, T]. Given each env's G before it, [B], return each one's G after it."""
        terms = torch.cat([running[:, None], reward], dim=1)
        discount = self.gamma * ~torch.cat([is_first[:, :1], is_first], dim=1)
        returns = discounted_sum(terms.flip(1), discount.flip(1))[:, :-1]  # the latest step comes first
        self.moments.update(returns)
        self.largest_return.clamp_(min=max_over_ranks(returns.abs().max()))
        self.largest_reward.clamp_(min=max_over_ranks(reward.abs().max()))
        return returns[:, 0].clone()

    def allow_for(self, replayed: Tensor) -> None:
        """Make room for the largest size of a replayed reward, as if its excess were paid at every step.

        Hindsight and reward models relabel the replay, and so may pay more than was ever collected.
        """
        excess = max_over_ranks(replayed) - self.largest_reward
        self.largest_return.clamp_(min=excess / (1 - self.gamma))
