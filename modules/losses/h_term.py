"""ElegantRL's H-term: reward-weighted imitation of short windows from the best past episodes.

`M` windows of `K` steps. Step k counts from 1, and `log_prob` is the current policy's.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive


@dataclass
class HTerm:
    """An extra loss for PPO's actor.

    Args:
        weight: Its weight in the loss. 0 gives plain PPO, bit for bit.
        form: `log` sums log-probabilities along a window. `density` sums probabilities.
        window_steps: Consecutive env steps in a window. A minibatch has `batch_size / window_steps` windows.
        discount: Discount per step within a window. It is not the task's gamma.
        drop_ratio: The share of stored episodes, the worst by return, that is dropped after each rollout.
        min_steps: The term is 0 while the store holds fewer env steps.
    """

    weight: float = 0.125
    form: Literal["log", "density"] = "log"
    window_steps: int = 16
    discount: float = 0.8
    drop_ratio: float = 0.25
    min_steps: int = 4096

    def __post_init__(self) -> None:
        require_non_negative(**{"h_term.weight": self.weight, "h_term.min_steps": self.min_steps})
        require_positive(**{"h_term.window_steps": self.window_steps})
        require_fraction(**{"h_term.discount": self.discount})
        require(
            0 < self.drop_ratio < 1,
            f"h_term.drop_ratio must be above 0 and below 1, but is {self.drop_ratio}",
        )

    def loss(self, log_prob: Tensor, merit: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
        """Return the loss, and the share of its terms that are unclamped and so have a gradient.

        Args:
            log_prob: l_k, [M, K].
            merit: w_k, each step's reward scaled to [0, 1] by the store's extremes.
            gamma: The task's discount.
        """
        k = torch.arange(1, log_prob.shape[-1] + 1, device=log_prob.device)
        if self.form == "log":  # sum of g^k * w_k * clamp(l_1 + ... + l_k, -16, 2)
            total = log_prob.cumsum(-1)
            clamped = total.clamp(-16.0, 2.0)
            gain = (self.discount**k * merit * clamped).sum(-1)
        else:  # w_K * min(sum of (g * gamma)^(K - k) * exp(l_k), 2)
            density = log_prob.clamp(max=60.0).exp()  # an overflow would give a NaN gradient
            total = ((self.discount * gamma) ** (len(k) - k) * density).sum(-1)
            clamped = total.clamp(max=2.0)
            gain = merit[:, -1] * clamped
        return -self.weight * gain.mean(), (clamped == total).float().mean()
