"""A quadruped that trots at a commanded velocity. `B` is the number of worlds and `J` of joints."""

import math
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import Array
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.mujoco.task import MujocoTask, term
from rollforge.envs.mujoco.worlds import Worlds
from rollforge.envs.tasks.legged.robot import USUAL_MASS, Robot

OWN_ROBOT = Path(__file__).with_name("terrier.xml")
IDLE_BELOW = 0.05
"""The robot stands still while the sum of its command's absolute values is below this."""

Numbers = float | list[float] | None


def _rotation_table() -> Array:
    """Return the matrix that takes a quaternion's outer product with itself to its rotation, [16, 3, 3]."""
    table = np.zeros((4, 4, 3, 3))
    table[0, 0] = np.eye(3)
    for i, axis in enumerate(np.eye(3), 1):
        table[0, i] = 2 * np.cross(np.eye(3), axis)
        table[i, 1:] = 2 * np.einsum("a,jb->jab", axis, np.eye(3))
        table[i, i] -= np.eye(3)
    return table.reshape(16, 3, 3)


class Quadruped(MujocoTask):
    """Follow a command of forward, leftward and turning speed. Whatever is null is derived from the model.

    Velocities are in the base frame: that of the trunk, moved to the middle of the hips and turned so that x
    points forward and z up.

    Args:
        model: An MJCF or URDF file. Null is rollforge's own robot.
        physics: `fast` simplifies the model for speed. `published` keeps its options, contacts and joints.
        feet: The names of four geoms or bodies.
        pose: The standing pose: a keyframe's name, or an angle for each actuated joint.
        forward: The trunk's axis that points forward, such as `x` or `-y`.
        start_height: The trunk's height above the floor at an episode's start, in metres.
        kp: The servos' stiffness in N m/rad, for all joints or for each.
        kd: Their damping in N m s/rad.
        action_scale: Radians by which an action of 1 moves a joint's target from the standing pose.
        gait_hz: Strides per second.
        swing_height: Metres by which a foot should be lifted.
        command_x: The range of forward commands, in m/s.
        command_y: That of leftward commands.
        command_yaw: That of turning commands, in rad/s.
        command_chances: How likely each of the three is to be drawn, and not 0.
    """

    reward_floor = 0.0

    def __init__(
        self,
        model: str | Path | None = None,
        physics: str = "fast",
        feet: list[str] | None = None,
        pose: str | list[float] | None = None,
        forward: str | None = None,
        start_height: float | None = None,
        kp: Numbers = None,
        kd: Numbers = None,
        action_scale: Numbers = None,
        gait_hz: float | None = None,
        swing_height: float | None = None,
        command_x: Numbers = None,
        command_y: Numbers = None,
        command_yaw: Numbers = None,
        command_chances: Numbers = None,
    ) -> None:
        require(physics in ("fast", "published"), f"physics must be fast or published, but is {physics!r}")
        path = OWN_ROBOT if model is None else Path(str(model))
        self.robot = robot = Robot(path, physics == "fast", feet, pose, forward, kp, kd)
        super().__init__(robot.model, robot.substeps, max_episode_steps=500)

        def setting(name: str, value: Any, default: Any, count: int = 1, sign: Any = "positive") -> Array:
            return numbers(name, default if value is None else value, count, sign)

        # A small robot moves like a larger one if its speeds and times go with the root of its size.
        size, joints, stance = robot.size, robot.joints, robot.stance
        self.pace = min(1.0, math.sqrt(size))
        self.gait_hz = setting("gait_hz", gait_hz, 2 / self.pace).item()
        self.swing_height = setting("swing_height", swing_height, 0.08 * min(size, size**0.25)).item()
        ranges = {
            "command_x": (command_x, self.pace),
            "command_y": (command_y, self.pace / 2),
            "command_yaw": (command_yaw, 1),
        }
        self.command_ranges = np.transpose(
            [setting(k, v, [-most, most], 2, "any") for k, (v, most) in ranges.items()]
        )
        self.command_chances = setting("command_chances", command_chances, [0.9, 0.5, 0.5], 3, "non-negative")
        in_legs = np.isin(joints, [joint for leg in robot.legs for joint in leg.joints])
        self.action_scale = setting("action_scale", action_scale, 0.5 * in_legs, len(joints), "non-negative")
        robot.require_standing(self.action_scale)
        self.pose_weights = np.where(np.isin(joints, [leg.joints[-1] for leg in robot.legs]), 0.1, 1.0)
        self.angle_places = self.model.jnt_qposadr[joints].astype(np.int64)
        self.speed_places = self.model.jnt_dofadr[joints].astype(np.int64)
        self.default_pose = stance.qpos[self.angle_places]
        self.foot_sensors = robot.foot_sensors.astype(np.int64)
        height = setting("start_height", start_height, stance.qpos[2] - robot.floor_height, sign="any").item()
        self.start_qpos = np.array([*stance.qpos[:2], robot.floor_height + height, *stance.qpos[3:]])
        self._place_base()
        self.trunk, self.notes = robot.trunk, robot.notes(height)
        payload = min(robot.mass / USUAL_MASS, self.model.body_mass[self.trunk] / 2)
        self.randomization = Randomization(
            mass=(0.9, 1.1),
            payload=(-payload, 2 * robot.mass / USUAL_MASS),
            center_of_mass=(-0.025 * size, 0.025 * size),
            friction=(0.4, 1.0),
            gains=(0.9, 1.1),
            push=0.3 * self.pace,
        )

    def _place_base(self) -> None:
        stance, frame = self.robot.stance, np.zeros(9)
        mujoco.mju_quat2Mat(frame, stance.qpos[3:7])
        center, self.to_base = stance.hips.mean(0), frame.reshape(3, 3).T.copy()
        """Its columns are the base's axes in the trunk's frame."""
        self.base_offset = center - stance.qpos[:3]
        """From the trunk's origin to the base's, in the base frame."""
        self.offset_cross = np.cross(np.eye(3), self.base_offset)
        self.rotation_table = (_rotation_table() @ self.to_base).reshape(16, 9)
        self.standing_height = float(center[2] - self.robot.floor_height)
        around = np.arctan2(*(stance.ends - center)[:, 1::-1].T)
        self.foot_signs = np.where(around.argsort().argsort() % 2, 1.0, -1.0)
        """Diagonal pairs have the same sign, and swing together."""

    def action_bounds(self) -> Array:
        return np.outer([-1.0, 1.0], np.ones(len(self.robot.joints)))

    def control(self, w: Worlds) -> Any:
        return self.default_pose + self.action_scale * w.xp.clip(w.action, -1.0, 1.0)

    def _phase(self, w: Worlds) -> Any:
        return w.steps * (2 * math.pi * self.gait_hz * self.dt)

    def _is_moving(self, w: Worlds) -> Any:
        return abs(w.command).sum(1) >= IDLE_BELOW

    def sense(self, w: Worlds) -> None:
        xp, turn = w.xp, w.qpos[:, 3:7]
        # From qpos and not from sensors, which lag by a substep.
        frame = ((turn[:, :, None] * turn[:, None]).reshape(-1, 16) @ self.rotation_table).reshape(-1, 3, 3)
        w.down, w.spin = -frame[:, 2], w.qvel[:, 3:6] @ self.to_base
        w.velocity = (w.qvel[:, None, :3] @ frame)[:, 0] + w.spin @ self.offset_cross
        w.height = w.qpos[:, 2] - w.down @ self.base_offset - self.robot.floor_height
        w.offsets = w.qpos[:, self.angle_places] - self.default_pose
        w.foot_heights = xp.min(w.sensordata[:, self.foot_sensors], axis=2)
        w.touching = w.foot_heights < 0.002 * self.robot.size
        w.last_peaks = xp.where(w.touching & (w.peaks > 0), w.peaks, w.last_peaks)
        w.peaks = xp.maximum(w.peaks, w.foot_heights) * ~w.touching

    @term.reset()
    def stand(self, w: Worlds) -> None:
        w.qpos = self.start_qpos
        w.qpos[:, self.angle_places] += w.uniform(-0.05, 0.05, len(self.angle_places))
        w.ctrl = self.default_pose
        w.peaks = w.last_peaks = w.zeros(4)

    @term.command(seconds=5.0)
    def command(self, w: Worlds) -> Any:
        return w.uniform(*self.command_ranges, 3) * (w.uniform(0.0, 1.0, 3) < self.command_chances)

    @term.observation("sensors", noise=0.1)
    def linear_velocity(self, w: Worlds) -> Any:
        return w.velocity

    @term.observation("sensors", noise=0.2)
    def angular_velocity(self, w: Worlds) -> Any:
        return w.spin

    @term.observation("sensors", noise=0.05)
    def gravity(self, w: Worlds) -> Any:
        return w.down

    @term.observation("sensors", noise=0.03)
    def joint_offsets(self, w: Worlds) -> Any:
        return w.offsets

    @term.observation("sensors", noise=1.5)
    def joint_speeds(self, w: Worlds) -> Any:
        return w.qvel[:, self.speed_places]

    @term.observation("sensors")
    def last_action(self, w: Worlds) -> Any:
        return w.action

    @term.observation("sensors")
    def velocity_command(self, w: Worlds) -> Any:
        return w.command

    @term.observation("sensors")
    def clock(self, w: Worlds) -> Any:
        phase = self._phase(w)
        return w.xp.stack([w.xp.sin(phase), w.xp.cos(phase)], axis=1) * self._is_moving(w)[:, None]

    @term.observation("privileged")
    def true_motion(self, w: Worlds) -> Any:
        return w.xp.concat([w.velocity, w.spin, w.down, w.height[:, None]], axis=1)

    @term.observation("privileged")
    def feet(self, w: Worlds) -> Any:
        return w.xp.concat([w.foot_heights, 1.0 * w.touching], axis=1)

    @term.observation("privileged")
    def friction_and_mass(self, w: Worlds) -> Any:
        return w.xp.stack([w.geom_friction[:, -1, 0], w.body_mass[:, self.trunk]], axis=1)

    @term.reward(2.5)
    def track_velocity(self, w: Worlds) -> Any:
        return w.xp.exp(-2 * self.velocity_error(w) / self.pace)

    @term.reward(1.0)
    def track_yaw(self, w: Worlds) -> Any:
        return w.xp.exp(-2 * self.yaw_error(w))

    @term.reward(1.5)
    def gait(self, w: Worlds) -> Any:
        """Each foot should follow half a sine wave through the air, and then be on the floor."""
        wave = (w.xp.sin(self._phase(w)) * self._is_moving(w))[:, None] * self.foot_signs
        miss = abs(w.foot_heights / self.swing_height - w.xp.clip(wave, 0.0, None))
        return (1.0 - 2 * w.xp.clip(miss, None, 1.0) + (w.touching == (wave <= 0))).mean(1)

    @term.reward(0.5)
    def pose(self, w: Worlds) -> Any:
        return w.xp.exp(-(w.offsets**2 @ self.pose_weights))

    @term.reward(-10.0)
    def tilt(self, w: Worlds) -> Any:
        return 1 - w.down[:, 2] ** 2

    @term.reward(-0.5)
    def bounce(self, w: Worlds) -> Any:
        return (w.velocity[:, 2] / self.pace) ** 2

    @term.reward(-0.05)
    def wobble(self, w: Worlds) -> Any:
        return (w.spin[:, :2] ** 2).sum(1) * self.pace**2

    @term.reward(-0.01)
    def action_change(self, w: Worlds) -> Any:
        return ((w.action - w.previous_action) ** 2).sum(1)

    @term.termination()
    def fallen(self, w: Worlds) -> Any:
        """It tilts by over 60 degrees, or is at half its height."""
        return (w.down[:, 2] > -0.5) | (w.height < self.standing_height / 2)

    @term.metric()
    def velocity_error(self, w: Worlds) -> Any:
        return ((w.command[:, :2] - w.velocity[:, :2]) ** 2).sum(1) ** 0.5

    @term.metric()
    def yaw_error(self, w: Worlds) -> Any:
        return abs(w.command[:, 2] - w.spin[:, 2])

    @term.metric()
    def foot_lift(self, w: Worlds) -> Any:
        """The peak of each foot's latest swing, averaged over the feet. It is 0 before the first."""
        return w.last_peaks.mean(1)

    @term.metric()
    def is_success(self, w: Worlds) -> Any:
        return ~self.fallen(w)

    def filmed_model(self) -> Any:
        return self.robot.filmed_model

    def controller(self) -> dict[str, Any]:
        model, robot, dofs, turn = self.model, self.robot, self.speed_places, np.zeros(4)
        mujoco.mju_mat2Quat(turn, self.to_base.ravel())
        arrays = {
            "default_pose": self.default_pose,
            "action_scale": self.action_scale,
            "kp": robot.kp,
            "kd": robot.kd,
            "torque_limits": robot.torque_ranges.clip(-1e9, 1e9),
            "joint_damping": model.dof_damping[dofs],
            "joint_friction": model.dof_frictionloss[dofs],
            "joint_armature": model.dof_armature[dofs],
            "base_position": self.to_base @ self.base_offset,
            "base_quaternion": turn,
            "command_ranges": self.command_ranges.T,
        }
        return (
            {"joints": [model.joint(joint).name for joint in robot.joints]}
            | {name: values.tolist() for name, values in arrays.items()}
            | {"start_qpos": self.start_qpos.tolist(), "gait_hz": self.gait_hz, "idle_below": IDLE_BELOW}
        )
