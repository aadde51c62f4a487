"""Holding a policy's updates near the policy that collected their data."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rollforge.common.ranks import mean_over_ranks
from rollforge.modules.core.optimizer import Adam

_MARGIN, _FACTOR, _RATES = 1.5, 1.5, (1e-5, 1e-2)


class KLControl(nn.Module):
    """Decides within the gradient step, on tensors, so that it compiles and a GPU never waits.

    Args:
        target: A rollout's updates stop at a KL divergence above 1.5 times this, as in Stable-Baselines3.
        desired: The rate falls by 1.5 above twice this, and rises by 1.5 below half of it, as in rsl_rl.
        learning_rate: The first rate.
    """

    going: Tensor
    rate: Tensor

    def __init__(self, target: float | None, desired: float | None, learning_rate: float) -> None:
        super().__init__()
        self._target = target
        self.desired = desired
        self._first_rate = learning_rate
        self._limits = min(_RATES[0], learning_rate), max(_RATES[1], learning_rate)
        self.register_buffer("going", torch.tensor(True), persistent=False)
        self.register_buffer("rate", torch.tensor(learning_rate), persistent=False)

    @property
    def gate(self) -> Tensor | None:
        """Whether an optimiser may step."""
        return self.going if self._target else None

    @property
    def has_stopped(self) -> bool:
        """On a GPU, asking would make the host wait. There the remaining steps run, and change nothing."""
        return bool(self._target and self.going.is_cpu and not self.going)

    def begin(self, optimizers: Iterable[Adam], scheduled_rate: float) -> float:
        """Start on a rollout, and return its first learning rate."""
        self.going.fill_(True)
        rate = self.rate.item() if self.desired else scheduled_rate
        for optimizer in optimizers:
            optimizer.set_learning_rate(rate)
        return rate

    @torch.no_grad()
    def observe(self, kl: Tensor, optimizers: Iterable[Adam]) -> None:
        """Take a minibatch's KL divergence, before its step."""
        kl = mean_over_ranks(kl) if self._target or self.desired else kl
        if self._target:
            self.going.copy_(self.going & ~(kl > _MARGIN * self._target))
        if self.desired:
            factor = torch.where(kl < self.desired / 2, _FACTOR, 1.0)
            factor = torch.where(kl > 2 * self.desired, 1 / _FACTOR, factor)
            self.rate.copy_(torch.where(self.going, (self.rate * factor).clamp(*self._limits), self.rate))
            for optimizer in optimizers:
                optimizer.tensors["learning_rate"].copy_(self.rate)

    def saved(self) -> dict[str, float]:
        return {"first_rate": self._first_rate, "rate": self.rate.item()}

    def restore(self, saved: dict[str, float]) -> None:
        """A resume with another learning rate starts from that one."""
        if saved.get("first_rate") == self._first_rate:
            self.rate.fill_(saved["rate"])
