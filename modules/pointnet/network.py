"""A PointNet that sees an object in two orientations at once, as an input transform. `N` rows, `P` points."""

import itertools
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.base import Array
from rollforge.envs.spaces.groups import Group
from rollforge.modules.compile.step import Compiled
from rollforge.modules.networks.goals import GoalInputs, GoalView, orientations, quat_difference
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
    """Applies three shared layers to every point, and takes each feature's maximum over the points."""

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
        """Encode in blocks, which bounds the memory. An export cannot, since its number of rows is free."""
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
        self.first = nn.Linear(feature_size, 512)
        self.first_norm = nn.BatchNorm1d(512)
        self.second, self.second_norm = nn.Linear(512, self.WIDTH), nn.BatchNorm1d(self.WIDTH)
        self.last = nn.Linear(self.WIDTH, outputs)

    def forward(self, features: Tensor, dropout_noise: Tensor | None = None) -> Tensor:
        """The head is in training mode if it is given `dropout_noise`, uniform numbers [N, WIDTH]."""
        training = dropout_noise is not None
        x = self.second(batch_norm(self.first_norm, self.first(features), training).relu())
        if dropout_noise is not None:
            x = x * (dropout_noise >= self.DROPOUT) / (1 - self.DROPOUT)
        output: Tensor = self.last(batch_norm(self.second_norm, x, training).relu())
        return output.float()


def conjugate(quaternion: Tensor) -> Tensor:
    return torch.cat([quaternion[..., :1], -quaternion[..., 1:]], dim=-1)


class PointCloudInputs(GoalInputs):
    """Adds the group `point_cloud`: a frozen PointNet's features, or the posed points if it has no encoder.

    A policy acts on the first `num_points` of an object's surface, and each update draws others.
    """

    surfaces: Tensor

    def __init__(
        self,
        view: GoalView,
        surfaces: Array,
        encoder: PointNet | None,
        num_points: int,
        unit: float | None,
        frame: Literal["world", "goal"],
    ) -> None:
        super().__init__(view)
        self.register_buffer("surfaces", torch.from_numpy(surfaces), persistent=False)
        self.encoder = encoder
        self._num_points = num_points
        self._unit = unit
        self._frame = frame
        self._block_step = Compiled("PointNet", self._encode_block, self._tensors, enabled=False)
        shape = tuple(encoder.outputs.shift.shape) if encoder else (num_points, 12)
        self.groups.append(Group("point_cloud", shape))

    def clouds(self, observation: Tensor, points: Tensor | slice) -> Tensor:
        """Return some points of each row's object, as it is and as it should be, [N, points, 12]."""
        task = self.view.spec.group(observation, "task")[:, 0].long()
        current, goal = orientations(self.view.spec, observation)
        if self._frame == "goal":  # g* c is the rotation from c* to g*
            inverse = conjugate(goal)
            current = quat_difference(conjugate(current), inverse)
            goal = quat_difference(inverse, inverse)
        return posed_clouds(self.surfaces[:, points][task], current, goal, self._unit)

    def _with_cloud(self, observation: Tensor, points: Tensor | slice, in_blocks: bool) -> Tensor:
        cloud = self.clouds(observation.flatten(0, -2), points)
        if self.encoder:
            cloud = self.encoder.in_blocks(cloud) if in_blocks else self.encoder.forward(cloud)
        cloud = cloud.reshape(*observation.shape[:-1], self.groups[-1].size)
        return torch.cat([self.view(observation), cloud], dim=-1)

    def forward(self, observation: Tensor, in_blocks: bool = False) -> Tensor:
        return self._with_cloud(observation, slice(self._num_points), in_blocks)

    def for_update(self, observations: dict[str, Tensor], draw: dict[str, Any]) -> dict[str, Tensor]:
        points = torch.randperm(self.surfaces.shape[1], **draw)[: self._num_points]

        def encode(rows: Tensor) -> Tensor:
            blocks = rows.split(self.encoder.block_rows(self._num_points)) if self.encoder else [rows]
            return torch.cat([self._block_step(observation=each, points=points)["inputs"] for each in blocks])

        return {name: encode(rows) for name, rows in observations.items()}

    def compile_for_updates(self) -> None:
        self._block_step.enabled = True

    def _encode_block(self, observation: Tensor, points: Tensor) -> dict[str, Tensor]:
        return {"inputs": self._with_cloud(observation, points, in_blocks=False)}

    def _tensors(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]
