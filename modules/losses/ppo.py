"""PPO's losses (Schulman et al. 2017), per sample."""

import torch
from torch import Tensor


def standardize(values: Tensor, eps: float = 1e-8) -> Tensor:
    return (values - values.mean()) / (values.std() + eps)


def clipped_policy_loss(ratio: Tensor, advantage: Tensor, clip: Tensor) -> Tensor:
    """Return -min(ratio * A, clip(ratio) * A): no gain from moving the ratio beyond 1 ± clip."""
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_loss(
    value: Tensor, old_value: Tensor, target: Tensor, clip: float | None, huber: bool = False
) -> Tensor:
    """Return half the squared error, with no gain from moving further than `clip` from `old_value`.

    With `huber`, the loss grows only linearly beyond an error of 1.
    """

    def penalty(error: Tensor) -> Tensor:
        square = 0.5 * error.square()
        return torch.where(error.abs() < 1, square, error.abs() - 0.5) if huber else square

    if clip is None:
        return penalty(value - target)
    near = old_value + (value - old_value).clamp(-clip, clip)
    return torch.maximum(penalty(value - target), penalty(near - target))


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """Return an unbiased, never negative estimate of KL(old, new), for actions drawn from old."""
    return log_ratio.exp() - 1 - log_ratio
