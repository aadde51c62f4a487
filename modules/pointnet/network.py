"""A PointNet that sees an object in two orientations at once. `N` rows of `P` points."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.modules.networks.normalizer import Standardizer

_POINTS_AT_ONCE = 2**18
"""At 512 features, a layer's output then takes 0.5 GB. That of geometry-dex's whole batch would take 5.7."""
_POINTS_IN_CACHE = 2**11
"""At 512 features, the layers' outputs then stay in a CPU's cache, which triples the speed."""


def rotation_matrix(quaternion: Tensor) -> Tensor:
    """Map unit quaternions [..., 4], w first, to [..., 3, 3]."""
    w, x, y, z = quaternion.unbind(-1)
    entries = [
        *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
        *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
        *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
    ]
    return 2 * torch.stack(entries, dim=-1).reshape(*w.shape, 3, 3)


def posed_clouds(surface: Tensor, current: Tensor, goal: Tensor, unit: float | None = None) -> Tensor:
    """Return points and normals [N, P, 6] under two quaternions [N, 4], side by side: [N, P, 12].

    The points are centred, and measured in `unit` metres. Without it, the farthest is scaled to radius 1.
    """
    points = surface[..., :3] - surface[..., :3].mean(1, keepdim=True)
    points = points / (unit or points.square().sum(-1, keepdim=True).amax(1, keepdim=True).sqrt())
    turns = [rotation_matrix(quaternion).mT for quaternion in (current, goal)]
    return torch.cat([part @ turn for turn in turns for part in (points, surface[..., 3:])], dim=-1)


class PointNet(nn.Module):
    """The same three layers on every point, and then each feature's maximum over the points."""

    def __init__(self, feature_size: int) -> None:
        super().__init__()
        sizes = (12, 64, 128, feature_size)
        self.linears = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        self.norms = nn.ModuleList(nn.BatchNorm1d(size) for size in sizes[1:])
        self.outputs = Standardizer(feature_size)
        """Standardises the features as on the training objects, so that policies learn faster."""

    def pooled(self, clouds: Tensor, batch_statistics: bool = False) -> Tensor:
        """Return [N, features]. Only `batch_statistics` moves the BatchNorms, whatever the module's mode."""
        x = clouds.flatten(0, 1)
        if batch_statistics:
            for depth, (linear, norm) in enumerate(zip(self.linears, self.norms, strict=True)):
                x = batch_norm(norm, linear(x.relu() if depth else x), batch_statistics)
            return x.reshape(*clouds.shape[:2], -1).amax(1).float()
        *hidden, (weight, bias) = map(folded, self.linears, self.norms)
        for layer in hidden:
            x = functional.linear(x, *layer).relu_()
        return (x @ weight.T).reshape(*clouds.shape[:2], -1).amax(1) + bias

    def forward(self, clouds: Tensor) -> Tensor:
        return self.outputs.forward(self.pooled(clouds))

    def in_blocks(self, clouds: Tensor) -> Tensor:
        """The same in bounded memory, but not for an exported graph, whose number of rows is free."""
        return torch.cat([self.forward(block) for block in clouds.split(self.block_rows(clouds.shape[1]))])

    def block_rows(self, points: int) -> int:
        """Return how many clouds of so many points to encode at once."""
        narrower = max(1, 512 // len(self.outputs.shift))
        return (narrower * _POINTS_IN_CACHE if self.outputs.shift.is_cpu else _POINTS_AT_ONCE) // points


def folded(linear: nn.Module, norm: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one layer that equals a linear one and the fixed BatchNorm after it."""
    assert isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d)
    assert norm.running_mean is not None and norm.running_var is not None
    gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return gain[:, None] * linear.weight, gain * (linear.bias - norm.running_mean) + norm.bias


def batch_norm(norm: nn.Module, x: Tensor, batch_statistics: bool) -> Tensor:
    assert isinstance(norm, nn.BatchNorm1d)
    return functional.batch_norm(
        x, norm.running_mean, norm.running_var, norm.weight, norm.bias, batch_statistics
    )


class Head(nn.Module):
    """From features to a pre-training target."""

    DROPOUT, WIDTH = 0.3, 256

    def __init__(self, feature_size: int, outputs: int) -> None:
        super().__init__()
        self.first, self.first_norm = nn.Linear(feature_size, 512), nn.BatchNorm1d(512)
        self.second, self.second_norm = nn.Linear(512, self.WIDTH), nn.BatchNorm1d(self.WIDTH)
        self.last = nn.Linear(self.WIDTH, outputs)

    def forward(self, features: Tensor, dice: Tensor | None = None) -> Tensor:
        """`dice`, uniform numbers [N, WIDTH] for the dropout, mean training."""
        training = dice is not None
        x = self.second(batch_norm(self.first_norm, self.first(features), training).relu())
        if dice is not None:
            x = x * (dice >= self.DROPOUT) / (1 - self.DROPOUT)
        output: Tensor = self.last(batch_norm(self.second_norm, x, training).relu())
        return output.float()
