"""Finding the pose in which a biped stands."""

from collections.abc import Iterator

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.tasks.legged.legs import Leg
from rollforge.envs.tasks.legged.scene import counted, label
from rollforge.envs.tasks.legged.stance import Stance

_CROUCH = 0.975
"""The share of its length from hip to ankle that a leg spans, where the pose is derived."""
_STRAIGHT = 0.985


class StanceOnTwo(Stance):
    """The knees are bent, and the centre of mass is above the soles. A leg ends in its sole's middle."""

    leg_count = 2

    def hinges(self, leg: Leg) -> list[int]:
        """Return the joints that pitch the thigh, the shin and the foot. The knee is half way down."""
        data, pitching = self._data, abs(self._data.xaxis[:, 1])
        anchors = data.xanchor[leg.joints]
        to_ends = np.linalg.norm(anchors[:, None] - anchors[[0, -1]], axis=2).min(1)
        knee = int((to_ends * (pitching[leg.joints] > 0.7)).argmax())
        above, below = leg.joints[:knee], leg.joints[knee + 1 :]
        self._scene.require(
            above and below and len(leg.joints) >= 5,
            f"the leg that ends in {label(self._model.body(leg.body))} has "
            f"{counted(len(leg.joints), 'actuated joint')}. It needs five or more, with a hip, a knee "
            "and an ankle",
        )
        return [
            max(above, key=lambda x: pitching[x]),
            leg.joints[knee],
            max(below, key=lambda x: pitching[x]),
        ]

    def _take(self, qpos: Array) -> None:
        """Unless `forward` is set, the robot faces where its toes point."""
        super()._take(qpos)
        data = self._data
        for index, (leg, gaps) in enumerate(zip(self.legs, self._clearances(), strict=True)):
            near = min(gaps) + 0.02 * leg.length(data)
            corners = np.concatenate(
                [self._corners(x) for x, gap in zip(leg.geoms, gaps, strict=True) if gap <= near]
            )
            sole = np.append((corners.min(0) + corners.max(0))[:2] / 2, corners[:, 2].min())
            self.legs[index] = leg._replace(
                tip=(sole - data.xpos[leg.body]) @ data.xmat[leg.body].reshape(3, 3)
            )
        leg = self.legs[0]
        toes = (leg.end(data) - data.xanchor[self.hinges(leg)[2]])[0]
        if self._asked_forward is None and toes < -0.01 * leg.length(data):
            self.forward = f"-{self.forward}"
            self._turn(np.pi)

    def _corners(self, geom: int) -> Array:
        center, half = self._model.geom_aabb[geom].reshape(2, 3)
        corners = center + half * (2 * np.indices((2, 2, 2)).reshape(3, -1).T - 1)
        return np.asarray(self._data.geom_xpos[geom] + corners @ self._data.geom_xmat[geom].reshape(3, 3).T)

    def _candidates(self) -> Iterator[tuple[str, float]]:
        keyframes = self._scene.keyframes
        for name in dict.fromkeys([*self._usual_keyframes(), *keyframes]):
            self._take(keyframes[name])
            yield f"the keyframe {name}", _STRAIGHT
            if name in self._usual_keyframes():
                self._crouch()
                yield "a derived pose", _STRAIGHT
        self._take(self._model.qpos0)
        yield "the file's initial pose", _STRAIGHT
        self._crouch()
        yield "a derived pose", _STRAIGHT

    def _side_view(self, leg: Leg) -> tuple[Array, float]:
        """Return the way from hip to ankle, [2], and the length of thigh and shin, seen from the side."""
        links = np.diff(self._data.xanchor[self.hinges(leg)][:, [0, 2]], axis=0)
        return links.sum(0), float(np.linalg.norm(links, axis=1).sum())

    def _lean(self) -> float:
        """Return how far the centre of mass is ahead of the soles' middle."""
        mujoco.mj_comPos(self._model, self._data)
        return float(self._data.subtree_com[self._scene.trunk, 0] - self._positions()[1][:, 0].mean())

    def _stands(self, straightest: float) -> bool:
        views = [self._side_view(leg) for leg in self.legs]
        left, right = self._positions()[1]
        return bool(
            self._is_within_ranges()
            and all(
                0.6 * length < -way[1] and np.linalg.norm(way) < straightest * length for way, length in views
            )
            and np.linalg.norm((left - right)[[0, 2]]) < 0.03 * views[0][1]
            and abs(self._lean()) < 0.06 * views[0][1]
        )

    def _crouch(self) -> None:
        """Bend the knees, forward if they can, and keep the soles as level as they are."""
        model, data = self._model, self._data
        frames = [data.xmat[leg.body].reshape(3, 3).copy() for leg in self.legs]
        targets = self._positions()[1]
        for leg, target in zip(self.legs, targets, strict=True):
            way, length = self._side_view(leg)
            if np.linalg.norm(way) > _CROUCH * length:
                target[2] += -way[1] - _CROUCH * length
                knee = self.hinges(leg)[1]
                bend, place = 0.4 * np.sign(data.xaxis[knee, 1]), model.jnt_qposadr[knee]
                can_bend = self._low[knee] < data.qpos[place] + bend < self._high[knee]
                data.qpos[place] += bend if can_bend else -bend
        targets[:, [0, 2]] = targets[:, [0, 2]].mean(0)
        for _ in range(4):
            for leg, target, frame in zip(self.legs, targets, frames, strict=True):
                leg.reach(model, data, target, frame)
            targets[:, 0] = self._positions()[1][:, 0].mean() + self._lean()
