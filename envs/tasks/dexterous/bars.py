"""A task in the hand that an object's shape decides. `B` envs; quaternions have w first."""

import numpy as np
from trimesh import Trimesh

from rollforge.envs.base import Array
from rollforge.envs.tasks.dexterous.hand import HandEnvs
from rollforge.envs.tasks.dexterous.rotation import RotationTask, yaw_quaternion

_SPREAD = 0.15
"""How far a goal may lie, in radians, from the body's x axis."""


def long_axis(mesh: Trimesh) -> float:
    """Return the turn about z from the x axis to the level axis of least inertia, within a quarter turn."""
    (xx, xy), (_, yy) = mesh.convex_hull.moment_inertia[:2, :2]
    return float(np.arctan2(-2 * xy, yy - xx) / 2)


def turned_about_own_z(quaternion: Array, yaw: Array | float) -> Array:
    w, x, y, z = np.moveaxis(quaternion, -1, 0)
    cos, sin = np.cos(yaw / 2), np.sin(yaw / 2)
    return np.stack([w * cos - z * sin, x * cos + y * sin, y * cos - x * sin, z * cos + w * sin], axis=-1)


class BarEnvs(HandEnvs):
    """The goal is where an object's long axis must point. A bar's lies left or right of its body's x axis.

    A policy sees the body's orientation, and goals lie near that x axis. So only the shape tells which way
    to turn.
    """

    shapes, pose_group = ("leftbar", "rightbar"), "observation"

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        self._long_axis = np.array([long_axis(task.objects.meshes[i]) for i in objects])

    def place(self, ids: Array) -> None:
        super().place(ids)
        for i, (w, _, _, z) in zip(ids, self.sense()[ids, -4:], strict=True):
            yaw = 2 * np.arctan2(z, w) + self.generators[i].uniform(-_SPREAD, _SPREAD)
            self.goals[i, 3:] = yaw_quaternion(yaw)

    def achieved(self, sensed: Array) -> Array:
        return np.concatenate([sensed[:, -7:-4], turned_about_own_z(sensed[:, -4:], self._long_axis)], axis=1)

    def ghost(self) -> Array:
        return np.concatenate([self.goals[0, :3], turned_about_own_z(self.goals[0, 3:], -self._long_axis[0])])


class MeasuredBarEnvs(BarEnvs):
    """Bars whose observation begins with the long axis's angle, which shows what knowing shape is worth."""

    observation_size = BarEnvs.observation_size + 1

    def sense(self) -> Array:
        return np.concatenate([self._long_axis[:, None], super().sense()], axis=1)
