"""XQC's network: batch normalisation, and weights of unit length. `M` members, `N` rows."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_EPSILON = 1e-3


class EnsembleBatchNorm(nn.Module):
    """An `nn.BatchNorm1d` for each member. The caller says which statistics to use, whatever the mode."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, members: int, size: int, momentum: float, learns_offset: bool) -> None:
        super().__init__()
        self.momentum = momentum
        self.learns_offset = learns_offset
        self.gain = nn.Parameter(torch.ones(members, 1, size))
        self.offset = nn.Parameter(torch.zeros(members, 1, size))
        self.register_buffer("running_mean", torch.zeros(members, 1, size))
        self.register_buffer("running_var", torch.ones(members, 1, size))

    def forward(self, x: Tensor, batch_statistics: bool) -> Tensor:
        x, mean, variance = x.to(self.gain.dtype), self.running_mean, self.running_var
        if batch_statistics:
            mean = x.mean(1, keepdim=True)
            variance = (x - mean).square().mean(1, keepdim=True)
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(variance.detach() * (x.shape[1] / (x.shape[1] - 1)), self.momentum)
        offset = self.offset if self.learns_offset else self.offset.detach()
        return (x - mean) * (self.gain * (variance + _EPSILON).rsqrt()) + offset


class WeightNormMLP(nn.Module):
    """`members` networks: a BatchNorm, blocks of (linear, BatchNorm, ReLU), and a linear head.

    Call `project` after each optimiser step. A BatchNorm ignores the length of the weights before it, so
    weights that were left to grow would only lower the effective learning rate.
    """

    def __init__(self, members: int, sizes: Sequence[int], momentum: float) -> None:
        super().__init__()
        # The second BatchNorm cancels the first one's offset. So its gradient is only rounding error,
        # which Adam would scale up into a random walk.
        self.norms = nn.ModuleList(
            EnsembleBatchNorm(members, size, momentum, learns_offset=index > 0)
            for index, size in enumerate(sizes[:-1])
        )
        self.weights = nn.ParameterList(
            torch.stack([nn.init.orthogonal_(torch.empty(shape)) for _ in range(members)])
            for shape in itertools.pairwise(sizes)
        )
        self.bias = nn.Parameter(torch.zeros(members, 1, sizes[-1]))
        self.project()

    @torch.no_grad()
    def project(self) -> None:
        """Rescale each unit's incoming weights to length 1."""
        for weight in self.weights:
            weight.mul_(weight.square().sum(1, keepdim=True).rsqrt())

    def forward(self, x: Tensor, batch_statistics: bool = False) -> Tensor:
        """Map [N, I] to [M, N, O]. Batch statistics also move the running ones, which are used otherwise."""
        x = x[None]
        for index, (norm, weight) in enumerate(zip(self.norms, self.weights, strict=True)):
            x = norm(x, batch_statistics)
            x = torch.bmm(x.relu() if index else x, weight)
        return x + self.bias
