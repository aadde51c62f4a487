"""The frame in which a legged robot measures its motion and takes its commands."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.worlds import Worlds
from rollforge.envs.tasks.legged.stance import Stance


def rotation_table() -> Array:
    """Return the matrix that takes a quaternion's outer product with itself to its rotation, [16, 3, 3]."""
    table = np.zeros((4, 4, 3, 3))
    table[0, 0] = np.eye(3)
    for i, axis in enumerate(np.eye(3), 1):
        table[0, i] = 2 * np.cross(np.eye(3), axis)
        table[i, 1:] = 2 * np.einsum("a,jb->jab", axis, np.eye(3))
        table[i, i] -= np.eye(3)
    return table.reshape(16, 3, 3)


class BaseFrame(NamedTuple):
    """The trunk's frame, moved to the middle of the hips and turned so that x points forward and z up."""

    axes: Any
    """Its columns are the base's axes in the trunk's frame."""
    offset: Any
    """The way from the trunk's origin to the base's, in the base frame."""
    offset_cross: Any
    rotation_table: Any
    floor_height: float

    @classmethod
    def of(cls, stance: Stance, floor_height: float) -> "BaseFrame":
        frame = np.zeros(9)
        mujoco.mju_quat2Mat(frame, stance.qpos[3:7])
        axes, offset = frame.reshape(3, 3).T.copy(), stance.hips.mean(0) - stance.qpos[:3]
        table = (rotation_table() @ axes).reshape(16, 9)
        return cls(axes, offset, np.cross(np.eye(3), offset), table, floor_height)

    def sense(self, w: Worlds) -> None:
        """Set the base's motion from `qpos` and `qvel`, since sensors lag by a substep."""
        turn = w.qpos[:, 3:7]
        frame = ((turn[:, :, None] * turn[:, None]).reshape(-1, 16) @ self.rotation_table).reshape(-1, 3, 3)
        w.down, w.spin = -frame[:, 2], w.qvel[:, 3:6] @ self.axes
        w.velocity = (w.qvel[:, None, :3] @ frame)[:, 0] + w.spin @ self.offset_cross
        w.base_altitude = w.height = w.qpos[:, 2] - w.down @ self.offset - self.floor_height
        w.base_place = w.qpos[:, :2] + frame[:, :2] @ self.offset
        w.base_heading = frame[:, :2, 0] / (1.000001 - frame[:, 2:, 0] ** 2) ** 0.5

    def in_trunk(self) -> dict[str, Array]:
        turn = np.zeros(4)
        mujoco.mju_mat2Quat(turn, self.axes.ravel())
        return {"base_position": self.axes @ self.offset, "base_quaternion": turn}
