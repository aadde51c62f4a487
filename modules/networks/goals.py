"""The input transform of a goal env: what networks read of its observations."""

from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.errors import require
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group


def quat_difference(start: Tensor, end: Tensor) -> Tensor:
    """Return the shortest rotation from one quaternion to another, in the world's frame. All have w first."""
    w = (start * end).sum(-1, keepdim=True)
    axis = start[..., :1] * end[..., 1:] - end[..., :1] * start[..., 1:]
    rotation = torch.cat([w, axis + torch.linalg.cross(start[..., 1:], end[..., 1:])], dim=-1)
    return torch.where(w < 0, -rotation, rotation)


def orientations(spec: EnvSpec, observation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the object's quaternion, and its goal's."""
    pose = spec.group(observation, spec.pose_group)
    return pose[..., -4:], spec.group(observation, "desired_goal")[..., -4:]


class GoalView:
    """Maps observations to `groups`, which lack the task's index, and have any images last.

    Args:
        spec: The env's.
        relative_rotation: Replace the goal with the shortest rotation from the object's orientation to it.
        align_quaternions: Give the goal's quaternion the sign that is nearer to the object's.
        keeps_achieved_goal: Keep that group, which is otherwise left out.
    """

    def __init__(
        self,
        spec: EnvSpec,
        relative_rotation: bool = False,
        align_quaternions: bool = False,
        keeps_achieved_goal: bool = False,
    ) -> None:
        require(
            spec.goal_size >= 4 or not (align_quaternions or relative_rotation),
            "align_quaternions and goal_as_turn need goals that end in a quaternion",
        )
        dropped = ["task"] if spec.tasks else []
        if spec.goal_size and not keeps_achieved_goal:
            dropped.append("achieved_goal")
        self.groups = [
            Group(each.name, (4,)) if relative_rotation and each.name == "desired_goal" else each
            for each in sorted(spec.groups, key=lambda group: group.is_image)
            if each.name not in dropped
        ]
        self.spec = spec
        self._relative_rotation = relative_rotation
        self._align_quaternions = align_quaternions

    def _part(self, observation: Tensor, name: str) -> Tensor:
        part = self.spec.group(observation, name)
        if name != "desired_goal" or not (self._relative_rotation or self._align_quaternions):
            return part
        achieved, desired = orientations(self.spec, observation)
        if self._relative_rotation:
            return quat_difference(achieved, desired)
        opposed = (achieved * desired).sum(-1, keepdim=True) < 0  # q and -q are one orientation
        return torch.cat([part[..., :-4], torch.where(opposed, -desired, desired)], dim=-1)

    def __call__(self, observation: Tensor) -> Tensor:
        return torch.cat([self._part(observation, each.name) for each in self.groups], dim=-1)


class GoalInputs(nn.Module):
    """Maps observations to `groups`: those of a `GoalView`, and then any that a subclass adds."""

    def __init__(self, view: GoalView) -> None:
        super().__init__()
        self.view = view
        self.groups = list(view.groups)

    def forward(self, observation: Tensor, in_blocks: bool = False) -> Tensor:
        """Transform observations of any batch shape. `in_blocks` saves memory, but cannot be exported."""
        return self.view(observation)

    def compile_for_updates(self) -> None:
        """Have `for_update` replay a tape, where that is faster."""

    def for_update(self, observations: dict[str, Tensor], draw: dict[str, Any]) -> dict[str, Tensor]:
        """Transform the observations of one batch, with the same random choices for each entry."""
        return {name: self.view(values) for name, values in observations.items()}
