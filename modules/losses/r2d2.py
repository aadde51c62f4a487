"""R2D2's targets and priorities (Kapturowski et al. 2019)."""

import torch
from torch import Tensor


def rescale(value: Tensor, eps: float) -> Tensor:
    """Return h(x) = sign(x) * (sqrt(|x| + 1) - 1) + eps * x."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + eps * value


def unscale(rescaled: Tensor, eps: float) -> Tensor:
    """Invert `rescale`, in a form that subtracts no two close numbers."""
    shifted = rescaled.abs() + 1 + eps
    root = 2 * shifted / (1 + (1 + 4 * eps * shifted).sqrt())
    return rescaled.sign() * (root.square() - 1)


def n_step_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, valid: Tensor, gamma: Tensor | float, n: int
) -> Tensor:
    """Return n rewards and then a value, for each step of [N, T] sequences. `gamma` may be [N, 1].

    Where the valid steps end, the sum is shorter. Only termination drops its bootstrap.
    """
    returns = reward + gamma * next_value.masked_fill(terminated, 0.0)
    goes_on = torch.cat([valid[:, 1:], torch.zeros_like(valid[:, :1])], dim=1)
    for _ in range(n - 1):
        returns = torch.where(goes_on, reward + gamma * returns.roll(-1, dims=1), returns)
    return returns


def sequence_priority(error: Tensor, valid: Tensor) -> Tensor:
    """Return 0.9 * max + 0.1 * mean of the valid steps' absolute errors, [N, T] -> [N]."""
    size = torch.where(valid, error.abs(), 0.0)
    return 0.9 * size.amax(1) + 0.1 * size.sum(1) / valid.sum(1)
