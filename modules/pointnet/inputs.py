"""What networks read of a goal env: the turn that is left, and the object's point cloud. `N` rows."""

import torch
from torch import Tensor, nn

from rollforge.common.errors import require
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.spaces.groups import Group
from rollforge.modules.pointnet.network import PointNet, posed_clouds
from rollforge.modules.pointnet.settings import PointCloud


def turn_between(start: Tensor, end: Tensor) -> Tensor:
    """Return the shorter turn from one quaternion to another, in the world's frame. All have w first."""
    w = (start * end).sum(-1, keepdim=True)
    axis = start[..., :1] * end[..., 1:] - end[..., :1] * start[..., 1:]
    turn = torch.cat([w, axis + torch.linalg.cross(start[..., 1:], end[..., 1:])], dim=-1)
    return torch.where(w < 0, -turn, turn)


def conjugate(quaternion: Tensor) -> Tensor:
    return torch.cat([quaternion[..., :1], -quaternion[..., 1:]], dim=-1)


def orientations(spec: EnvSpec, observation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the object's quaternion, and its goal's."""
    return spec.group(observation, spec.pose_group)[..., -4:], spec.group(observation, "desired_goal")[
        ..., -4:
    ]


def clouds_of(spec: EnvSpec, observation: Tensor, surfaces: Tensor, cloud: PointCloud) -> Tensor:
    """Return each row's object, of `surfaces` [objects, points, 6], as it is and as it should be."""
    task = spec.group(observation, "task")[:, 0].long()
    current, goal = orientations(spec, observation)
    if cloud.frame == "goal":  # g* c is the turn from c* to g*
        inverse = conjugate(goal)
        current, goal = turn_between(conjugate(current), inverse), turn_between(inverse, inverse)
    return posed_clouds(surfaces[task], current, goal, cloud.unit)


class GoalView:
    """An observation without its achieved goal and its task. Images come last among its `groups`."""

    def __init__(self, spec: EnvSpec, align: bool = False, as_turn: bool = False) -> None:
        require(
            spec.goal_size >= 4 or not (align or as_turn),
            "align_quaternions and goal_as_turn need goals that end in a quaternion",
        )
        dropped = ["achieved_goal"] * bool(spec.goal_size) + ["task"] * bool(spec.tasks)
        self.groups = [
            Group(each.name, (4,)) if as_turn and each.name == "desired_goal" else each
            for each in sorted(spec.groups, key=lambda group: group.is_image)
            if each.name not in dropped
        ]
        self._spec, self._align, self._as_turn = spec, align, as_turn

    def part(self, observation: Tensor, name: str) -> Tensor:
        part = self._spec.group(observation, name)
        if name != "desired_goal" or not (self._as_turn or self._align):
            return part
        achieved, desired = orientations(self._spec, observation)
        if self._as_turn:
            return turn_between(achieved, desired)
        opposed = (achieved * desired).sum(-1, keepdim=True) < 0  # q and -q are one orientation
        return torch.cat([part[..., :-4], torch.where(opposed, -desired, desired)], dim=-1)


class GoalInputs(nn.Module):
    """Maps observations to a `GoalView`'s groups, and to `point_cloud`, a frozen PointNet's features."""

    surfaces: Tensor

    def __init__(
        self, spec: EnvSpec, as_turn: bool, cloud: PointCloud | None, surfaces: Array | None
    ) -> None:
        super().__init__()
        self._spec, self._view, self._cloud = spec, GoalView(spec, as_turn=as_turn), cloud
        self.groups = list(self._view.groups)
        if cloud:
            require(not cloud.finetune, "only DDPG can finetune its PointNet")
            self.register_buffer("surfaces", torch.tensor(surfaces)[:, : cloud.num_points], persistent=False)
            self.encoder = PointNet(cloud.feature_size).requires_grad_(False)
            self.groups.append(Group("point_cloud", (cloud.feature_size,)))

    def forward(self, observation: Tensor, in_blocks: bool = False) -> Tensor:
        """`in_blocks` bounds the memory of many rows, but cannot be exported."""
        parts = [self._view.part(observation, each.name) for each in self._view.groups]
        if self._cloud:
            clouds = clouds_of(self._spec, observation.flatten(0, -2), self.surfaces, self._cloud)
            features = self.encoder.in_blocks(clouds) if in_blocks else self.encoder.forward(clouds)
            parts.append(features.reshape(*observation.shape[:-1], self._cloud.feature_size))
        return torch.cat(parts, dim=-1)
