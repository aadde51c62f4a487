"""A biped that walks at a commanded velocity, and stands when it is told to."""

import math
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.mujoco.task import term
from rollforge.envs.mujoco.worlds import Worlds
from rollforge.envs.tasks.legged.base_frame import rotation_table
from rollforge.envs.tasks.legged.robot import Robot
from rollforge.envs.tasks.legged.stance_on_two import StanceOnTwo
from rollforge.envs.tasks.legged.task import Habits, Legged
from rollforge.envs.tasks.legged.upper_body import hold_upper_body

_USUAL_MASS = 33.0


class TwoLegs(Robot):
    kind = "biped"
    usual_reach = 0.65
    camera = (1.0, -1.9, 0.25)
    stance: StanceOnTwo

    def stand(self, feet: Any, pose: Any, forward: Any) -> StanceOnTwo:
        whole = StanceOnTwo(self.scene, feet, pose, forward)
        self.held, qpos = hold_upper_body(self.scene, whole, weld=self.is_fast)
        self.scene.keyframes = {whole.origin: qpos}
        stance = StanceOnTwo(self.scene, feet, whole.origin, whole.forward)
        stance.origin = whole.origin
        return stance

    def knees(self) -> list[int]:
        return [self.stance.hinges(leg)[1] for leg in self.legs]

    def suitable_gains(self, inertia: Array, damping: Array) -> tuple[Array, Array]:
        """The knees carry the weight, and soft ankles let the soles lie flat."""
        tempo, knees = 1 / math.sqrt(self.size), self.knees()
        ankles = [x for leg, knee in zip(self.legs, knees, strict=True) for x in leg.joints if x > knee]
        parts = [np.isin(self.joints, knees), np.isin(self.joints, ankles)]
        carrying = np.select(parts, [0.7, 0.22], 0.47) * self.weight * self.reach
        rotors = self.scene.model.dof_armature[self.dofs] * (25 * tempo) ** 2
        kp = np.maximum.reduce([carrying, inertia * (10 * tempo) ** 2, rotors, 20 * tempo * damping])
        return kp, kp / (np.select(parts, [37, 22], 45) * tempo)

    def least_armature(self) -> Array:
        """The links count too, since a policy that has learned on heavy rotors shakes light ones."""
        model = self.scene.model
        links = 1 / model.dof_invweight0[self.dofs] - model.dof_armature[self.dofs]
        return np.asarray(super().least_armature() - links)

    def require_standing(self, action_scale: Array) -> None:
        """No biped stands without a policy that balances it, so this asks only for knees that bear it."""
        model, data, force = self.scene.model, self.data, np.array([0, 0, self.weight / 2])
        for leg, knee in zip(self.legs, self.knees(), strict=True):
            needed = -np.cross(leg.end(data) - data.xanchor[knee], force) @ data.xaxis[knee]
            low, high = self.torque_ranges[self.joints.index(knee)]
            self.scene.require(
                low < 2 * needed < high,
                f"it cannot stand on one leg with {self.mass:.3g} kg, for which the joint "
                f"{model.joint(knee).name} needs {2 * abs(needed):.3g} N m. Check its masses and torques",
            )


class Biped(Legged):
    """A robot on two legs, with five or more joints in each. `Legged` has the settings."""

    robot_class = TwoLegs
    own_robot = Path(__file__).with_name("strider.xml")
    has_soles = True
    closing_steps = 3
    overlap = 0.3
    falls_at = (math.radians(41), 0.7)

    def prepare(self) -> None:
        for name, noise in (("joint_offsets", 0.01), ("joint_speeds", 0.5)):
            if getattr(type(self), name) is getattr(Legged, name):
                self.marks[name] = self.marks[name]._replace(noise=noise)
        data = mujoco.MjData(self.model)
        data.qpos = self.robot.stance.qpos
        mujoco.mj_kinematics(self.model, data)
        self.soles = self.foot_geoms[np.argsort(-self.robot.stance.ends[:, 1]), 0]
        """A geom of the left foot, and one of the right."""
        self.sole_bodies = self.model.geom_bodyid[self.soles].astype(np.int64)
        self.sole_uprights = data.xmat[self.sole_bodies, 6:] @ rotation_table()[:, 2].T
        """Takes each foot's quaternion, times itself, to the cosine of its sole's tilt: [2, 16]."""
        self.stance_width = float(-np.diff(data.geom_xpos[self.soles, 1])[0])

    def habits(self) -> Habits:
        size, pace, load = self.robot.size, self.pace, self.robot.mass / _USUAL_MASS
        return Habits(
            gait_hz=1.7 / math.sqrt(size),
            swing_height=0.07 * size,
            command_x=(-0.5 * pace, pace),
            command_y=(-0.3 * pace, 0.3 * pace),
            command_yaw=(-0.8, 0.8),
            randomization=Randomization(
                mass=(0.9, 1.1),
                payload=(-min(load, self.model.body_mass[self.robot.trunk] / 2), 3 * load),
                center_of_mass=(-0.02 * size, 0.02 * size),
                friction=(0.5, 1.1),
                push=0.3 * pace,
                delay=(0, 0.03),
                **self.uncertain_joints(),
            ),
        )

    @term.reward(4.0)
    def track_velocity(self, w: Worlds) -> Any:
        """The sideways speed counts less, since the pelvis must sway."""
        closeness = w.xp.exp(-2 * abs(w.command[:, :2] - w.velocity[:, :2]) / self.pace)
        return 0.75 * closeness[:, 0] + 0.25 * closeness[:, 1]

    @term.reward(1.2)
    def track_yaw(self, w: Worlds) -> Any:
        return w.xp.exp(-1.5 * self.yaw_error(w))

    @term.reward(1.5)
    def gait(self, w: Worlds) -> Any:
        """The worse foot counts, or else standing and shuffling would pay."""
        return w.xp.min(self.gait_of_each_foot(w), axis=1)

    @term.reward(-0.15)
    def action_change(self, w: Worlds) -> Any:
        return super().action_change(w)

    @term.reward(-8.0)
    def crouch(self, w: Worlds) -> Any:
        return (w.height / self.standing_height - 1) ** 2

    @term.reward(-1.0)
    def sole_tilt(self, w: Worlds) -> Any:
        turn = w.xquat[:, self.sole_bodies]
        upright = ((turn[..., None] * turn[:, :, None]).reshape(-1, 2, 16) * self.sole_uprights).sum(2)
        return (1 - upright**2).sum(1)

    @term.reward(-2.5)
    def narrow_feet(self, w: Worlds) -> Any:
        """The share by which the feet are closer than 60% of the stance, since the legs do not collide."""
        places = w.geom_xpos[:, self.soles]
        apart = places[:, 0] - places[:, 1]
        width = w.base_heading[:, 0] * apart[:, 1] - w.base_heading[:, 1] * apart[:, 0]
        return w.xp.clip(0.6 - width / self.stance_width, 0.0, None)
