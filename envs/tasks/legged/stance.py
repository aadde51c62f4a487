"""The pose in which a robot stands, and the frame in which its commands are given."""

import abc
from collections.abc import Iterator
from typing import Any, ClassVar

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.tasks.legged.legs import OTHER_KINDS, actuated_joints, find_legs, joint_ranges
from rollforge.envs.tasks.legged.refusals import (
    outside_range,
    require_no_wheels,
    require_ranges_in_their_unit,
)
from rollforge.envs.tasks.legged.scene import Scene

_USUAL_KEYFRAMES = ("home", "stand", "init", "default", "nominal")
_AXES = {sign + name: np.eye(3)[i] * float(f"{sign}1") for i, name in enumerate("xyz") for sign in ("", "-")}
UP = np.array([0.0, 0.0, 1.0])


class Stance(abc.ABC):
    """A standing pose: the one asked for, else a keyframe or `qpos0` that will do, else a derived one.

    Attributes:
        legs: In the order of their joints.
        qpos: With the lowest foot on the floor, facing along x.
        origin: Where it came from, in words for the user.
        feet: The geoms of each leg that are on the floor.
        hips: The position of each leg's first joint.
        ends: The position of each leg's end.
    """

    leg_count: ClassVar[int]

    def __init__(self, scene: Scene, feet: Any, pose: Any, forward: Any) -> None:
        self._scene, self._model = scene, scene.model
        self.legs = find_legs(scene, feet, self.leg_count)
        require_no_wheels(scene, self.legs)
        require_ranges_in_their_unit(scene, self.legs)
        self._data, self._asked_forward = mujoco.MjData(scene.model), forward
        scene.require(forward is None or str(forward) in _AXES, f"forward must be one of {', '.join(_AXES)}")
        self._low, self._high = joint_ranges(self._model).T
        self.origin = self._take_given(pose) if pose is not None else self._search()
        self._data.qpos[:3] -= [*self._positions()[0].mean(0)[:2], min(map(min, self._clearances()))]
        mujoco.mj_kinematics(self._model, self._data)
        self.qpos, (self.hips, self.ends) = self._data.qpos.copy(), self._positions()
        near = 0.02 * np.linalg.norm(self.hips - self.ends, axis=1).mean()
        self.feet = [
            [geom for geom, gap in zip(leg.geoms, gaps, strict=True) if gap <= min(gaps) + near]
            for leg, gaps in zip(self.legs, self._clearances(), strict=True)
        ]

    def _positions(self) -> tuple[Array, Array]:
        data = self._data
        return data.xanchor[[leg.joints[0] for leg in self.legs]], np.array(
            [leg.end(data) for leg in self.legs]
        )

    def _clearances(self) -> list[list[float]]:
        model, data, floor = self._model, self._data, self._scene.floor
        return [
            [mujoco.mj_geomDistance(model, data, floor, x, 1e9, None) for x in leg.geoms] for leg in self.legs
        ]

    def _take(self, qpos: Array) -> None:
        """Put the robot in a pose, turned to face along x."""
        model, data = self._model, self._data
        data.qpos = qpos
        mujoco.mj_normalizeQuat(model, data.qpos)
        mujoco.mj_kinematics(model, data)
        frame = data.xmat[self._scene.trunk].reshape(3, 3)
        level = [name for name in "xyz" if abs((frame @ _AXES[name])[2]) < 0.7]
        axes = data.xaxis[[joint for leg in self.legs for joint in leg.joints]]
        across = [np.square(axes @ frame @ _AXES[name]).sum() for name in level]
        # Most of a leg's joints turn about the axis that runs from left to right.
        self.forward = str(self._asked_forward or level[int(across[0] > across[1] + 1)])
        x, y, z = frame @ _AXES[self.forward]
        self._scene.require(
            abs(z) < 0.7, f"forward is {self.forward}, but that axis of the trunk is vertical"
        )
        self._turn(-np.arctan2(y, x))

    def _turn(self, angle: float) -> None:
        data, turn = self._data, np.zeros(4)
        mujoco.mju_axisAngle2Quat(turn, UP, angle)
        mujoco.mju_mulQuat(data.qpos[3:7], turn, data.qpos[3:7].copy())
        mujoco.mj_kinematics(self._model, data)

    def _take_given(self, pose: Any) -> str:
        keyframes, joints = self._scene.keyframes, list(actuated_joints(self._model))
        if isinstance(pose, str):
            known = f"it has {', '.join(keyframes) or 'none'}"
            self._scene.require(pose in keyframes, f"pose names the keyframe {pose!r}, but {known}")
            qpos, origin = keyframes[pose], f"the keyframe {pose}"
        else:
            qpos, origin = self._model.qpos0.copy(), "the given pose"
            qpos[self._model.jnt_qposadr[joints]] = numbers("pose", pose, len(joints), "any")
        fault = outside_range(self._scene, qpos, joints)
        self._scene.require(not fault, f"{origin} {fault}")
        self._take(qpos)
        return origin

    def _search(self) -> str:
        for origin, straightest in self._candidates():
            if self._stands(straightest):
                return origin
        for name, qpos in self._scene.keyframes.items():
            fault = outside_range(self._scene, qpos, list(actuated_joints(self._model)))
            self._scene.require(not fault, f"no standing pose was found, and the keyframe {name} {fault}")
        self._scene.require(
            False,
            f"no standing pose on {self.leg_count} legs was found. Give it a keyframe `home` with bent "
            f"legs, or set pose. {OTHER_KINDS.get(self.leg_count, '')}",
        )
        raise AssertionError

    def _usual_keyframes(self) -> list[str]:
        return [name for word in _USUAL_KEYFRAMES for name in self._scene.keyframes if word in name.lower()]

    def _is_within_ranges(self) -> bool:
        joints = [joint for leg in self.legs for joint in leg.joints]
        angles = self._data.qpos[self._model.jnt_qposadr[joints]]
        return bool(((self._low[joints] - 0.02 <= angles) & (angles <= self._high[joints] + 0.02)).all())

    @abc.abstractmethod
    def _candidates(self) -> Iterator[tuple[str, float]]:
        """Take one pose after another. With each comes the most of its length that a leg may span."""

    @abc.abstractmethod
    def _stands(self, straightest: float) -> bool:
        """Return whether the pose that has been taken will do."""
