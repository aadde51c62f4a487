"""Finding the pose in which a quadruped stands."""

import itertools
from collections.abc import Iterator

import mujoco
import numpy as np
from mujoco import minimize

from rollforge.envs.base import Array
from rollforge.envs.tasks.legged.legs import Leg
from rollforge.envs.tasks.legged.stance import UP, Stance

_CROUCH = 0.68
"""The share of its length that a leg spans, where the pose is derived."""


class StanceOnFour(Stance):
    """The feet surround the centre of mass, under the hips or out to the sides."""

    leg_count = 4

    def _candidates(self) -> Iterator[tuple[str, float]]:
        keyframes, model = self._scene.keyframes, self._model
        usual = self._usual_keyframes()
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
        length = self.legs[0].length(data)
        mujoco.mj_comPos(model, data)
        around = ends[:, :2] - data.subtree_com[self._scene.trunk, :2]
        turns = np.sort(np.arctan2(around[:, 1], around[:, 0]))
        surrounds_center = np.diff(turns, append=turns[0] + 2 * np.pi).max() < np.pi
        return bool(
            self._is_within_ranges()
            and np.ptp([min(gaps) for gaps in self._clearances()]) < 0.1 * length
            and (hips[:, 2] - ends[:, 2]).min() > 0.25 * length
            and all(0.42 < self._span(leg) < straightest for leg in self.legs)
            and surrounds_center
        )

    def _crouch(self, sprawled: bool) -> bool:
        """Put each foot under its hip, as a dog does, or else out to the side, as a spider does."""
        data, plans = self._data, []
        center = self._positions()[0].mean(0)
        for leg in self.legs:
            joints = leg.joints if sprawled else self._pitch_joints(leg)
            if len(joints) < 2:
                return False
            points = np.array([*data.xanchor[joints], leg.end(data)])
            length = np.linalg.norm(np.diff(points * [1, sprawled, 1], axis=0), axis=1).sum()
            outward = (points[-1] - center) * [1, 1, 0]
            step = (
                0.55 * outward / max(np.linalg.norm(outward), 1e-9) - 0.45 * UP if sprawled else -_CROUCH * UP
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
