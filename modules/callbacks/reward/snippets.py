"""Pairs of snippets from a worse and a better episode, kept as indices, and the loss of comparing them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rollforge.datamodules.demonstrations.episode import Demonstration


class Pairs(NamedTuple):
    """Along each axis of size 2, the worse snippet comes first."""

    episodes: Tensor
    """[P, 2]"""
    starts: Tensor
    """[P, 2], steps from the episode's start."""
    lengths: Tensor
    """[P], env steps that both snippets span."""

    def rows(self, which: slice) -> "Pairs":
        return Pairs(*(part[which] for part in self))


class Snippets:
    """Cuts snippets that span from `lengths[0]` up to, not including, `lengths[1]` steps.

    The episodes must be sorted by rank, and be longer than `lengths[0]`. With `ordered_starts`, the
    better snippet of a pair never starts earlier than the worse, as in T-REX.
    """

    def __init__(
        self,
        demonstrations: list[Demonstration],
        lengths: tuple[int, int],
        stride: int,
        ordered_starts: bool = True,
    ) -> None:
        self.observations = torch.cat([torch.from_numpy(each.observations) for each in demonstrations])
        self._lengths = lengths
        self._stride = stride
        self._ordered_starts = ordered_starts
        self._sizes = torch.tensor([len(each) for each in demonstrations])
        self._offsets = self._sizes.cumsum(0) - self._sizes
        ranks = torch.tensor([each.rank for each in demonstrations], dtype=torch.float64)
        self._per_rank = ranks.unique_consecutive(return_counts=True)[1]

    def __len__(self) -> int:
        """Return the number of episodes."""
        return len(self._sizes)

    def draw(self, count: int, generator: torch.Generator) -> Pairs:
        def below(limit: Tensor) -> Tensor:
            return (torch.rand(limit.shape, generator=generator, dtype=torch.float64) * limit).long()

        levels = len(self._per_rank)
        one = below(torch.full((count,), levels))
        other = (one + 1 + below(torch.full((count,), levels - 1))) % levels
        ranks = torch.stack([one, other], dim=1).sort(dim=1).values
        episodes = (self._per_rank.cumsum(0) - self._per_rank)[ranks] + below(self._per_rank[ranks])
        sizes, (shortest, longest) = self._sizes[episodes], self._lengths
        shared = sizes.amin(dim=1)
        lengths = shortest + below(shared.clamp(max=longest) - shortest)
        if not self._ordered_starts:
            return Pairs(episodes, below(sizes - lengths[:, None] + 1), lengths)
        worse = below(shared - lengths + 1)
        better = worse + below(sizes[:, 1] - lengths - worse + 1)
        return Pairs(episodes, torch.stack([worse, better], dim=1), lengths)

    def gather(self, pairs: Pairs) -> tuple[Tensor, Tensor]:
        """Return the observations, [P, 2, S, O], and which of the S places are in the snippet, [P, S]."""
        steps = torch.arange(0, self._lengths[1] - 1, self._stride)
        inside = steps < pairs.lengths[:, None]
        rows = (self._offsets[pairs.episodes] + pairs.starts)[..., None] + (steps * inside)[:, None]
        return self.observations[rows], inside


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
