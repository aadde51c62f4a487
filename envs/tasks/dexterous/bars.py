"""A task in the hand that an object's shape decides. `B` envs; quaternions have w first."""

import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.tasks.dexterous.hand import HandEnvs
from rollforge.envs.tasks.dexterous.rotation import RotationTask, yaw_quaternion

_SPREAD = 0.5
"""How far a goal may lie, in radians, from halfway between the body's x and y axes."""


def turned_about_own_z(quaternion: Array, yaw: Array | float) -> Array:
    w, x, y, z = np.moveaxis(quaternion, -1, 0)
    cos, sin = np.cos(yaw / 2), np.sin(yaw / 2)
    return np.stack([w * cos - z * sin, x * cos + y * sin, y * cos - x * sin, z * cos + w * sin], axis=-1)


class BarEnvs(HandEnvs):
    """The goal is where an object's long axis must point. That is its body's x or y axis.

    A policy sees the body's orientation, and goals lie between the two axes. So only the shape tells which
    way to turn.
    """

    shapes, pose_group = ("xbar", "ybar"), "observation"

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        self.extents = np.array([task.objects.meshes[i].extents for i in objects])
        self._long_axis = np.where(self.extents[:, 1] > self.extents[:, 0], np.pi / 2, 0.0)

    def place(self, ids: Array) -> None:
        super().place(ids)
        for i, (w, _, _, z) in zip(ids, self.sense()[ids, -4:], strict=True):
            between = 2 * np.arctan2(z, w) + np.pi / 4
            self.goals[i, 3:] = yaw_quaternion(between + self.generators[i].uniform(-_SPREAD, _SPREAD))

    def achieved(self, sensed: Array) -> Array:
        return np.concatenate([sensed[:, -7:-4], turned_about_own_z(sensed[:, -4:], self._long_axis)], axis=1)

    def ghost(self) -> Array:
        return np.concatenate([self.goals[0, :3], turned_about_own_z(self.goals[0, 3:], -self._long_axis[0])])


class MeasuredBarEnvs(BarEnvs):
    """The same, but an observation begins with the object's three extents. It shows what shape is worth."""

    observation_size = BarEnvs.observation_size + 3

    def sense(self) -> Array:
        return np.concatenate([self.extents, super().sense()], axis=1)
