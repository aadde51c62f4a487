"""The input transform that adds an object's point cloud to a goal env's observation. `N` rows."""

from typing import Any, Literal

import torch
from torch import Tensor

from rollforge.envs.base import Array
from rollforge.envs.spaces.groups import Group
from rollforge.modules.compile.step import Compiled
from rollforge.modules.networks.goals import GoalInputs, GoalView, orientations, quat_difference
from rollforge.modules.pointnet.network import PointNet, posed_clouds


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
