"""Learning a reward from comparisons, and checking it."""

import torch
from torch import Tensor
from torch.nn import functional


def snippet_returns(rewards: Tensor, inside: Tensor) -> Tensor:
    """Sum rewards [..., P, 2, S] over the places that are inside their snippets, [P, S]."""
    return torch.where(inside[:, None], rewards, 0.0).sum(-1)


def bradley_terry_loss(returns: Tensor) -> Tensor:
    """Return -log P(the better snippet wins) per pair, for returns [..., 2] with the worse first."""
    return functional.softplus(returns[..., 0] - returns[..., 1])


def comparison_loss(returns: Tensor, preferred: Tensor) -> Tensor:
    """Return the Bradley-Terry cross-entropy of every pair of clips, [..., N, N], for returns [..., N].

    `preferred`, [N, N], is the probability that the row's clip is the better one: 0.5 for a tie.
    """
    lead = returns[..., :, None] - returns[..., None, :]
    return functional.softplus(lead) - preferred * lead


def rank_correlation(first: Tensor, second: Tensor) -> float | None:
    """Return Spearman's correlation, with ties at their mean rank. None if either never varies."""
    if min(len(first.unique()), len(second.unique())) < 2:
        return None

    def ranks(values: Tensor) -> Tensor:
        _, index, counts = values.unique(return_inverse=True, return_counts=True)
        middle: Tensor = counts.cumsum(0).double() - counts / 2
        return middle[index]

    return torch.corrcoef(torch.stack([ranks(first), ranks(second)]))[0, 1].item()
