"""Targets and advantages. Time is the last axis."""

import torch
from torch import Tensor


def td_target(reward: Tensor, next_value: Tensor, terminated: Tensor, gamma: float) -> Tensor:
    """Return r + gamma * V(s'). A time limit still bootstraps: the task could have continued."""
    return reward + gamma * next_value.masked_fill(terminated, 0.0)


def discounted_sum(terms: Tensor, discount: Tensor) -> Tensor:
    """Return y with y_t = terms_t + discount_t * y_{t+1}, and 0 after the last step.

    Each pass doubles the span that is summed, so T steps take log2(T) passes.
    """
    total, discount = terms.clone(), discount.clone()
    span = 1
    while span < total.shape[-1]:
        total[..., :-span] += discount[..., :-span] * total[..., span:]
        discount[..., :-span] = discount[..., :-span] * discount[..., span:]
        span *= 2
    return total


def generalized_advantage(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return GAE (Schulman et al. 2016), all tensors [B, T].

    `next_value` is that of the true next observation, so the sum stops at every episode's end,
    and only termination drops the bootstrap.
    """
    error = td_target(reward, next_value, terminated, gamma) - value
    discount = torch.full_like(error, gamma * gae_lambda).masked_fill(terminated | truncated, 0.0)
    return discounted_sum(error, discount)


def explained_variance(prediction: Tensor, target: Tensor) -> Tensor:
    """Return 1 for a perfect prediction, and 0 for one no better than a constant."""
    return 1 - (target - prediction).var(correction=0) / (target.var(correction=0) + 1e-8)
