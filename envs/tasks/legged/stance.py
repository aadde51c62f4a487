"""The pose in which a quadruped stands, and the frame in which its commands are given."""

import itertools
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np
from mujoco import minimize

from rollforge.envs.base import Array
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.tasks.legged.legs import Leg, actuated_joints
from rollforge.envs.tasks.legged.refusals import outside_range
from rollforge.envs.tasks.legged.scene import Scene

_USUAL_KEYFRAMES = ("home", "stand", "init", "default", "nominal")
_AXES = {sign + name: np.eye(3)[i] * float(f"{sign}1") for i, name in enumerate("xyz") for sign in ("", "-")}
_CROUCH = 0.68
"""The share of its length that a leg spans, where the pose is derived."""
_UP = np.array([0.0, 0.0, 1.0])


class Stance:
    """A standing pose: the one asked for, else a keyframe or `qpos0` that will do, else a derived one.

    Attributes:
        qpos: With the lowest foot on the floor, facing along x.
        origin: Where it came from, in words for the user.
        feet: The geoms of each leg that are on the floor.
        hips: The position of each leg's first joint.
        ends: The position of each leg's end.
    """

    def __init__(self, scene: Scene, legs: list[Leg], pose: Any, forward: Any) -> None:
        self._scene, self._legs, self._model = scene, legs, scene.model
        self._data, self._asked_forward = mujoco.MjData(scene.model), forward
        scene.require(forward is None or str(forward) in _AXES, f"forward must be one of {', '.join(_AXES)}")
        limited = self._model.jnt_limited[:, None]
        self._low, self._high = np.where(limited, self._model.jnt_range, [-np.inf, np.inf]).T
        self.origin = self._take_given(pose) if pose is not None else self._search()
        self._data.qpos[:3] -= [*self._positions()[0].mean(0)[:2], min(map(min, self._clearances()))]
        mujoco.mj_kinematics(self._model, self._data)
        self.qpos, (self.hips, self.ends) = self._data.qpos.copy(), self._positions()
        near = 0.02 * np.linalg.norm(self.hips - self.ends, axis=1).mean()
        self.feet = [
            [geom for geom, gap in zip(leg.geoms, gaps, strict=True) if gap <= min(gaps) + near]
            for leg, gaps in zip(legs, self._clearances(), strict=True)
        ]

    def _positions(self) -> tuple[Array, Array]:
        data = self._data
        return data.xanchor[[leg.joints[0] for leg in self._legs]], np.array(
            [leg.end(data) for leg in self._legs]
        )

    def _clearances(self) -> list[list[float]]:
        model, data, floor = self._model, self._data, self._scene.floor
        return [
            [mujoco.mj_geomDistance(model, data, floor, x, 1e9, None) for x in leg.geoms]
            for leg in self._legs
        ]

    def _take(self, qpos: Array) -> None:
        """Put the robot in a pose, turned to face along x."""
        model, data, turn = self._model, self._data, np.zeros(4)
        data.qpos = qpos
        mujoco.mj_normalizeQuat(model, data.qpos)
        mujoco.mj_kinematics(model, data)
        frame = data.xmat[self._scene.trunk].reshape(3, 3)
        level = [name for name in "xyz" if abs((frame @ _AXES[name])[2]) < 0.7]
        axes = data.xaxis[[joint for leg in self._legs for joint in leg.joints]]
        across = [np.square(axes @ frame @ _AXES[name]).sum() for name in level]
        # Most of a leg's joints turn about the axis that runs from left to right.
        self.forward = str(self._asked_forward or level[int(across[0] > across[1] + 1)])
        x, y, z = frame @ _AXES[self.forward]
        self._scene.require(
            abs(z) < 0.7, f"forward is {self.forward}, but that axis of the trunk is vertical"
        )
        mujoco.mju_axisAngle2Quat(turn, _UP, -np.arctan2(y, x))
        mujoco.mju_mulQuat(data.qpos[3:7], turn, data.qpos[3:7].copy())
        mujoco.mj_kinematics(model, data)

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
            False, "no standing pose was found. Give it a keyframe `home` with bent legs, or set pose"
        )
        raise AssertionError

    def _candidates(self) -> Iterator[tuple[str, float]]:
        """Take one pose after another. With each comes the most of its length that a leg may span."""
        keyframes, model = self._scene.keyframes, self._model
        usual = [name for word in _USUAL_KEYFRAMES for name in keyframes if word in name.lower()]
        for name in dict.fromkeys([*usual, *keyframes]):
            self._take(keyframes[name])
            yield f"the keyframe {name}", 0.97 if name in usual else 0.92
        self._take(model.qpos0)
        yield "the file's initial pose", 0.92
        joints = [j for j in range(1, model.njnt) if model.jnt_type[j] >= mujoco.mjtJoint.mjJNT_SLIDE.value]
        places, within = model.jnt_qposadr[joints], self._data.qpos.copy()
        low, high = self._low[joints], self._high[joints]
        outside = (within[places] < low) | (within[places] > high)
        within[places[outside]] = (low[outside] + high[outside]) / 2
        for sprawled in (False, True):
            self._take(within)
            if sprawled:
                yield "the middle of its joints' ranges", 0.95
            if self._crouch(sprawled):
                yield "a derived pose", 0.95

    def _pitch_joints(self, leg: Leg) -> list[int]:
        return [joint for joint in leg.joints if abs(self._data.xaxis[joint, 1]) > 0.9]

    def _span(self, leg: Leg) -> float:
        """Return the share of its length that a leg spans, seen from the side if it bends in that plane."""
        pitch = self._pitch_joints(leg)
        joints, axes = (pitch, [0, 2]) if len(pitch) >= 2 else (leg.joints, [0, 1, 2])
        links = np.diff(np.array([*self._data.xanchor[joints], leg.end(self._data)])[:, axes], axis=0)
        return float(np.linalg.norm(links.sum(0)) / max(np.linalg.norm(links, axis=1).sum(), 1e-9))

    def _stands(self, straightest: float) -> bool:
        model, data, (hips, ends) = self._model, self._data, self._positions()
        joints = [joint for leg in self._legs for joint in leg.joints]
        angles, length = data.qpos[model.jnt_qposadr[joints]], self._legs[0].length(data)
        mujoco.mj_comPos(model, data)
        around = ends[:, :2] - data.subtree_com[self._scene.trunk, :2]
        turns = np.sort(np.arctan2(around[:, 1], around[:, 0]))
        surrounds_center = np.diff(turns, append=turns[0] + 2 * np.pi).max() < np.pi
        return bool(
            ((self._low[joints] - 0.02 <= angles) & (angles <= self._high[joints] + 0.02)).all()
            and np.ptp([min(gaps) for gaps in self._clearances()]) < 0.1 * length
            and (hips[:, 2] - ends[:, 2]).min() > 0.25 * length
            and all(0.42 < self._span(leg) < straightest for leg in self._legs)
            and surrounds_center
        )

    def _crouch(self, sprawled: bool) -> bool:
        """Put each foot under its hip, as a dog does, or else out to the side, as a spider does."""
        data, plans = self._data, []
        center = self._positions()[0].mean(0)
        for leg in self._legs:
            joints = leg.joints if sprawled else self._pitch_joints(leg)
            if len(joints) < 2:
                return False
            points = np.array([*data.xanchor[joints], leg.end(data)])
            length = np.linalg.norm(np.diff(points * [1, sprawled, 1], axis=0), axis=1).sum()
            outward = (points[-1] - center) * [1, 1, 0]
            step = (
                0.55 * outward / max(np.linalg.norm(outward), 1e-9) - 0.45 * _UP
                if sprawled
                else -_CROUCH * _UP
            )
            target = points[0] + length * step
            target[1] = target[1] if sprawled else points[-1, 1]
            plans.append((leg, joints, target))
        height = max(target[2] for _, _, target in plans)
        for leg, joints, target in plans:
            self._reach(leg, joints, np.append(target[:2], height))
        return True

    def _reach(self, leg: Leg, joints: list[int], target: Array) -> None:
        """Move some joints until a leg ends at `target`, with the knee behind if there is a choice."""
        model, data, places = self._model, self._data, self._model.jnt_qposadr[joints]
        start, length = data.qpos[places], leg.length(data)
        low, high = (
            np.maximum(self._low[joints], start - np.pi),
            np.minimum(self._high[joints], start + np.pi),
        )
        low, high = low + 0.05 * (high - low), high - 0.05 * (high - low)

        def miss(angles: Array) -> Array:
            data.qpos[places] = angles
            mujoco.mj_kinematics(model, data)
            return np.append((leg.end(data) - target) / length, 0.003 * (angles - start))

        def cost(angles: Array) -> float:
            return float(np.linalg.norm(miss(angles)) + 1e-3 * data.xanchor[joints[1], 0] / length)

        def solve(guess: Array) -> Array:
            misses = lambda columns: np.transpose([miss(x) for x in columns.T])  # noqa: E731
            return np.ravel(minimize.least_squares(guess, misses, (low, high), max_iter=30, verbose=0)[0])

        signs = itertools.product((0.6, -0.6), repeat=2)
        miss(
            min((solve(np.clip(start + np.resize(each, len(joints)), low, high)) for each in signs), key=cost)
        )
