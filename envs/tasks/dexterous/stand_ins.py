"""Rotation tasks without physics."""

import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.tasks.dexterous.rotation import RotationEnvs, RotationTask, yaw_quaternion


class SpinEnvs(RotationEnvs):
    """Tall objects drift one way about z, and flat ones the other. Only their shape tells which."""

    shapes = ("tall", "flat")

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        extents = np.array([task.objects.meshes[i].extents for i in objects])
        self._drift = np.where(extents[:, 2] > extents[:, 0], 0.25, -0.25)
        self._yaw = np.zeros(self.num_envs)
        self.states = list(self._yaw[:, None])

    def place(self, ids: Array) -> None:
        self._yaw[ids], goal = np.array([self.generators[i].uniform(-1, 1, 2) for i in ids]).T
        self.goals[ids] = yaw_quaternion(goal)

    def advance(self, action: Array) -> None:
        self._yaw[:] = np.clip(self._yaw + 0.5 * action[:, 0] + self._drift, -1.5, 1.5)

    def sense(self) -> Array:
        return yaw_quaternion(self._yaw)


class RandomPoses(RotationEnvs):
    """Pre-training's samples: each episode shows an object in two orientations, uniform over all."""

    def __init__(self, task: RotationTask, objects: Array, threads: int) -> None:
        super().__init__(task, objects, threads)
        self._orientation = np.zeros((self.num_envs, 4))
        self.states = list(self._orientation)

    def place(self, ids: Array) -> None:
        draws = np.array([self.generators[i].standard_normal((2, 4)) for i in ids])
        draws /= np.linalg.norm(draws, axis=-1, keepdims=True)
        self._orientation[ids], self.goals[ids] = draws[:, 0], draws[:, 1]

    def advance(self, action: Array) -> None:
        """Actions do nothing."""

    def sense(self) -> Array:
        return self._orientation
