"""A quadruped that trots at a commanded velocity."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.tasks.legged.robot import Robot
from rollforge.envs.tasks.legged.stance import Stance
from rollforge.envs.tasks.legged.stance_on_four import StanceOnFour
from rollforge.envs.tasks.legged.task import Habits, Legged

OWN_ROBOT = Path(__file__).with_name("terrier.xml")
_USUAL_MASS = 12.5


class FourLegs(Robot):
    kind = "quadruped"
    usual_reach = 0.28
    camera = (0.45, -1.05, 0.3)

    def stand(self, feet: Any, pose: Any, forward: Any) -> Stance:
        return StanceOnFour(self.scene, feet, pose, forward)

    def knees(self) -> list[int]:
        return [leg.joints[-1] for leg in self.legs]

    def suitable_gains(self, inertia: Array, damping: Array) -> tuple[Array, Array]:
        """They carry the robot's weight, and swing its legs well within a stride."""
        tempo = 1 / math.sqrt(self.size)
        lever = max(
            np.linalg.norm((end - self.data.xanchor[leg.joints])[:, :2], axis=1).max()
            for leg, end in zip(self.legs, self.stance.ends, strict=True)
        )
        swinging = np.maximum(inertia * (30 * tempo) ** 2, 40 * tempo * damping)
        kp = np.maximum(self.weight * max(self.reach, 1.4 * lever), swinging)
        return kp, kp / (70 * tempo)


class Quadruped(Legged):
    """A robot on four legs, whose diagonal pairs swing in turn. `Legged` has the settings."""

    robot_class = FourLegs
    own_robot = OWN_ROBOT

    def habits(self) -> Habits:
        size, pace, load = self.robot.size, self.pace, self.robot.mass / _USUAL_MASS
        return Habits(
            gait_hz=2 / pace,
            swing_height=0.08 * min(size, size**0.25),
            command_x=(-pace, pace),
            command_y=(-pace / 2, pace / 2),
            command_yaw=(-1, 1),
            randomization=Randomization(
                mass=(0.9, 1.1),
                payload=(-min(load, self.model.body_mass[self.robot.trunk] / 2), 2 * load),
                center_of_mass=(-0.025 * size, 0.025 * size),
                friction=(0.4, 1.0),
                push=0.3 * pace,
                delay=(0, 0.03),
                **self.uncertain_joints(),
            ),
        )
