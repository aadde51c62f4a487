"""A reward of a few simple terms, chosen by a ranking of whole episodes. `N` episodes and `F` terms.

A ranking of twenty episodes holds about sixty bits. A network fits those in countless ways, and a policy
finds where it is wrong. So this reward is the posterior mean of a sparse linear model, as in Bayesian REX
(Brown et al. 2020), which is sampled as a sum of single effects (Wang et al. 2020).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.special import log_ndtr, ndtr, ndtri

_MOST_PAIRED = 48
"""With more observed numbers than this, their gaps are too many to choose among."""
_CHAINS, _EFFECTS, _SWEEPS = 16, 10, 300
_EMPTY = 0.6
"""The prior chance that an effect is no term at all."""
_LEAST_SUPPORT = 0.05
"""A term is dropped if fewer of the samples have it."""
_LEAST_NOISE = 2e-3
_BLOCK = 4096


class Terms(nn.Module):
    """Pays for each input, and charges for its square, its squared deviation and its squared gap to another.

    No square can pay, so that leaving the demonstrations far behind never does, but along a linear term.
    """

    mean: Tensor
    pairs: Tensor

    def __init__(self, observation_size: int, action_size: int) -> None:
        super().__init__()
        size = observation_size + action_size
        paired = observation_size if observation_size <= _MOST_PAIRED else 0
        pairs = torch.triu_indices(paired, paired, offset=1)
        self.observation_size = observation_size
        self.register_buffer("pairs", pairs, persistent=False)
        self.register_buffer("mean", torch.zeros(size))
        self.weight = nn.Parameter(torch.zeros(3 * size + pairs.shape[1] + 1))
        """The last term is the pay for a step."""

    def values(self, inputs: Tensor) -> Tensor:
        """Return every term, [rows, F], in the inputs' dtype."""
        deviation, gaps = inputs - self.mean, inputs[:, self.pairs[0]] - inputs[:, self.pairs[1]]
        squares = torch.cat([inputs, deviation, gaps], dim=1).square()
        return torch.cat([deviation, -squares, torch.ones_like(inputs[:, :1])], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the reward as that of an ensemble of one, [1, rows, 1]."""
        return (self.values(inputs) * self.weight).sum(1).view(1, -1, 1)

    def prior(self, spread: Tensor) -> Tensor:
        """Return each term's chance, given each input's standard deviation. The kinds are about as likely.

        A gap needs two entries of one unit. And an action's mean tells policies apart, but is no merit.
        """
        alike = (spread[self.pairs[0]] / spread[self.pairs[1]]).log().abs() < math.log(3)
        every, observed = torch.ones_like(spread), torch.arange(len(spread)) < self.observation_size
        kinds = ((observed + 0.05 * every, 1), (every, 1), (every, 0.5), (alike, 0.25), (every[:1], 1))
        chances = torch.cat([share * each / each.sum().clamp(min=1) for each, share in kinds])
        return chances / chances.sum()

    def describe(self, rows: Tensor, most: int = 6) -> str:
        """Write out the terms that vary most over some inputs."""
        names = [f"obs[{x}]" for x in range(self.observation_size)]
        names += [f"action[{x}]" for x in range(len(self.mean) - self.observation_size)]
        centres = (f"({name} {-mean:+.3g})^2" for name, mean in zip(names, self.mean.tolist(), strict=True))
        gaps = (f"({names[i]} - {names[j]})^2" for i, j in self.pairs.T.tolist())
        words = [*names, *(f"{name}^2" for name in names), *centres, *gaps, "per step"]
        weights, values = self.weight.detach(), self.values(rows[:: -(-len(rows) // _BLOCK)])
        level = (values * weights).sum(1).mean() if weights[-1] else torch.zeros(())
        sizes = torch.cat([values[:, :-1].std(0) * weights[:-1].abs(), level.abs()[None]])
        factors = weights / sizes.norm()
        factors[len(names) : -1] *= -1
        factors[-1] -= factors[: len(names)] @ self.mean
        shown = [x for x in sizes.argsort(descending=True)[:most].tolist() if sizes[x] > 0.02 * sizes.max()]
        return " ".join(f"{factors[x]:+.3g} {words[x]}" for x in shown)


class Fit(NamedTuple):
    weights: Tensor
    unexplained: float
    """The share of the variance of the episodes' hidden scores that the terms leave to noise."""
    has_zero: bool = False
    """Whether the ranking has also settled the pay for a step."""

    def may_be_chance(self, episodes: int) -> bool:
        """A shuffled ranking of twenty episodes leaves about 0.9 unexplained, and one of more leaves more."""
        return self.unexplained > max(0.6, 1 - 12 / episodes)


def bits_in(ranks: Tensor) -> float:
    """Return how much a ranking can tell: the log of the number of rankings with the same ties."""
    ties = ranks.unique(return_counts=True)[1]
    return (math.lgamma(len(ranks) + 1) - float((ties + 1.0).lgamma().sum())) / math.log(2)


def _in_order(draws: Tensor, ranks: Tensor) -> Tensor:
    """Deal out each chain's scores, [chains, N], so that they agree with the ranks. Ties keep their order."""
    values, by_draw = draws.sort(dim=1)
    order = by_draw.gather(1, ranks[by_draw].argsort(dim=1, stable=True))
    scores = torch.empty_like(draws).scatter_(1, order, values)
    return (scores - scores.mean(1, keepdim=True)) / scores.std(1, keepdim=True)


def _sample(totals: Tensor, ranks: Tensor, prior: Tensor, inputs: int, generator: torch.Generator) -> Fit:
    """Explain the ranks by a weighted sum of each episode's terms, [N, F], plus noise."""
    count, spread = len(totals), totals.std(0)
    varies = spread > 1e-6 * totals.abs().amax(0)
    terms = torch.where(varies, (totals - totals.mean(0)) / spread, 0.0)
    is_square = torch.zeros_like(varies)
    is_square[inputs:-1] = True
    log_prior = ((1 - _EMPTY) * prior * varies).log()

    def uniform(*shape: int) -> Tensor:
        return torch.rand(_CHAINS, *shape, generator=generator, dtype=torch.float64).clamp(min=1e-12)

    scores, noise = _in_order(ndtri(uniform(count)), ranks), 0.5 + 0 * uniform(1)
    effects = torch.zeros(_EFFECTS, _CHAINS, count, dtype=torch.float64)
    weights, support = torch.zeros_like(spread), torch.zeros_like(spread)
    kept, unexplained = _SWEEPS // 2, 0.0
    for sweep in range(_SWEEPS):
        deviation = ((count - 1) / noise + 1).rsqrt()  # of a weight, whose prior is standard normal
        for effect in effects:
            ratio = (scores - effects.sum(0) + effect) @ terms * deviation / noise
            evidence = deviation.log() + ratio.square() / 2 + is_square * (math.log(2) + log_ndtr(ratio))
            odds = torch.cat([log_prior + evidence, math.log(_EMPTY) + 0 * noise], dim=1)
            chosen = torch.multinomial(odds.softmax(1), 1, generator=generator)
            is_used, chosen = chosen < len(prior), chosen % len(prior)
            ratio = ratio.gather(1, chosen)
            allowed = torch.where(is_square[chosen], ndtr(ratio.clamp(min=-30)), 1.0)
            weight = is_used * deviation * (ratio - ndtri(allowed * uniform(1)))
            effect.copy_(weight * terms.T[chosen[:, 0]])
            if sweep >= kept:
                weights.index_add_(0, chosen[:, 0], weight[:, 0])
                support.index_add_(0, chosen[:, 0], is_used[:, 0].double())
        explained = effects.sum(0)
        squares = (scores - explained).square().sum(1, keepdim=True) + _LEAST_NOISE
        noise = squares / ndtri(uniform(count + 1)).square().sum(1, keepdim=True)
        unexplained += (sweep >= kept) * noise.mean().item() / kept
        scores = _in_order(explained + noise.sqrt() * ndtri(uniform(count)), ranks)
    is_supported = support >= _LEAST_SUPPORT * kept * _CHAINS
    return Fit(torch.where(is_supported, weights / (kept * _CHAINS * spread), 0.0), unexplained)


@torch.no_grad()
def fit_terms(terms: Terms, episodes: Sequence[Tensor], ranks: Tensor, generator: torch.Generator) -> Fit:
    """Set the weights from episodes of inputs, [steps, I] each, of which a higher rank is the better.

    Episodes of several lengths may have been ranked by their sums or by their means, so both are tried.
    """
    lengths, rows = torch.tensor([*map(len, episodes)])[:, None], torch.cat(list(episodes))
    terms.mean.copy_(rows.mean(0, dtype=torch.float64))
    blocks = ([terms.values(block.double()).sum(0) for block in each.split(_BLOCK)] for each in episodes)
    sums = torch.stack([torch.stack(each).sum(0) for each in blocks])
    rest = (ranks, terms.prior(rows.std(0)), len(terms.mean), generator)
    fits = [_sample(sums / lengths, *rest)]
    if len(lengths.unique()) > 1:
        fits.append(_sample(sums, *rest)._replace(has_zero=True))
    fit = min(fits, key=lambda each: each.unexplained)
    terms.weight.copy_(fit.weights)
    return fit
