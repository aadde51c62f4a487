"""A legged robot that follows velocity commands: its settings, and what is derived from its file."""

import math
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import mujoco
import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import Array
from rollforge.envs.factories.around_policy import AroundPolicy
from rollforge.envs.mujoco.randomization import Randomization
from rollforge.envs.mujoco.settings import Sign, numbers
from rollforge.envs.tasks.legged.base_frame import BaseFrame
from rollforge.envs.tasks.legged.exported import WholeController
from rollforge.envs.tasks.legged.gait import IDLE_BELOW, Mirror, derive_footing, derive_mirrors, derive_prior
from rollforge.envs.tasks.legged.legs import joint_ranges
from rollforge.envs.tasks.legged.robot import Robot
from rollforge.envs.tasks.legged.scene import Scene
from rollforge.envs.tasks.legged.terms import LeggedTerms
from rollforge.envs.tasks.legged.terrain import Ground

Numbers = float | list[float] | None
_SCAN = (7, 5)
"""The scan's points from back to front, and from right to left."""


class Habits(NamedTuple):
    """A kind of robot's defaults for the settings of the same names."""

    gait_hz: float
    swing_height: float
    command_x: tuple[float, float]
    command_y: tuple[float, float]
    command_yaw: tuple[float, float]
    randomization: Randomization


def _setting(name: str, value: Any, default: Any, count: int = 1, sign: Sign = "positive") -> Array:
    return numbers(name, default if value is None else value, count, sign)


def _require_among(name: str, value: Any, *choices: Any) -> None:
    words = [{True: "true", False: "false"}.get(each, each) for each in choices if each is not None]
    require(value in choices, f"{name} must be {' or '.join(words)}, but is {value!r}")


class Legged(LeggedTerms):
    """Follow a command of forward, leftward and turning speed. Whatever is null is derived from the model.

    A subclass names its kind of `Robot`, gives its `habits`, and changes the terms that differ.

    Args:
        model: An MJCF or URDF file. Null is rollforge's own robot.
        physics: `fast` simplifies the model for speed. `published` keeps its options and contacts.
        feet: The name of a geom or body for each leg.
        pose: The standing pose: a keyframe's name, or an angle for each actuated joint.
        forward: The trunk's axis that points forward, such as `x` or `-y`.
        start_height: The trunk's height above the ground at an episode's start, in metres.
        kp: The servos' stiffness in N m/rad, for all joints or for each.
        kd: Their damping in N m s/rad.
        action_scale: Radians by which an action of 1 moves a joint's target from the standing pose.
        gait_hz: Strides per second.
        swing_height: Metres by which a foot should be lifted.
        command_x: The range of forward commands, in m/s.
        command_y: That of leftward commands.
        command_yaw: That of turning commands, in rad/s.
        command_chances: How likely each of the three is to be drawn, and not 0.
        terrain: `flat` or `rough`. Unless it is `flat`, a height field in the file is the ground.
        step_height: Metres that the steps of rough ground rise at its hardest level.
        height_scan: Whether the actor reads the ground's heights. With `zeros`, it reads zeros instead.
        measures_velocity: Whether the actor reads the base's linear velocity, as an estimator would give it.
        keep_damping: Whether `fast` physics keeps the joints' own damping and friction.
        prior: Whether the policy's actions are added to an open-loop walk.
        mirror: Whether the policy sees the second half of each stride mirrored, if the robot is symmetric.
    """

    robot_class: ClassVar[type[Robot]]
    own_robot: ClassVar[Path]
    has_soles: ClassVar[bool] = False
    """Whether a foot should stay level, which a ball need not."""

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
        terrain: str | None = None,
        step_height: float | None = None,
        height_scan: bool | str | None = None,
        measures_velocity: bool = False,
        keep_damping: bool = True,
        prior: bool = True,
        mirror: bool = True,
    ) -> None:
        _require_among("physics", physics, "fast", "published")
        _require_among("terrain", terrain, "flat", "rough", None)
        _require_among("height_scan", height_scan, True, False, "zeros", None)
        switches = {"measures_velocity": measures_velocity, "keep_damping": keep_damping}
        for name, value in (switches | {"prior": prior, "mirror": mirror}).items():
            _require_among(name, value, True, False)
        path = self.own_robot if model is None else Path(str(model))
        scene = Scene(path, self.robot_class.kind, keeps_field=terrain != "flat")
        self.robot = robot = self.robot_class(scene, physics == "fast", feet, pose, forward)
        is_graded = terrain == "rough" and not scene.field
        rise = _setting("step_height", step_height, 0.1 * robot.ground_scale).item()
        robot.finish(kp, kd, keep_damping, rise if is_graded else None)
        super().__init__(robot.model, robot.substeps, max_episode_steps=500)

        self.pace = min(1.0, math.sqrt(robot.size))
        """A small robot moves like a larger one if its speeds and times go with the root of its size."""
        habits = self.habits()
        self.randomization = habits.randomization
        self.gait_hz = _setting("gait_hz", gait_hz, habits.gait_hz).item()
        self.swing_height = _setting("swing_height", swing_height, habits.swing_height).item()
        ranges = {"command_x": command_x, "command_y": command_y, "command_yaw": command_yaw}
        self.command_ranges = np.transpose(
            [_setting(k, x, getattr(habits, k), 2, "any") for k, x in ranges.items()]
        )
        self.command_chances = _setting(
            "command_chances", command_chances, [0.9, 0.5, 0.5], 3, "non-negative"
        )
        self._describe_robot(action_scale, start_height)
        self._describe_ground(is_graded, height_scan)
        if not measures_velocity and type(self).linear_velocity is LeggedTerms.linear_velocity:
            del self.marks["linear_velocity"]
        walk = (self.foot_signs, self.gait_hz, self.swing_height, self.overlap, self.action_scale)
        self.prior = derive_prior(robot, *walk, self.has_soles) if prior else None
        self.footing = None
        if self.prior and "height_scan" in self.marks:
            self.footing = derive_footing(robot, self.prior, *walk[:3], self.scan_points, self.has_soles)
        self.mirrors = self._find_mirrors() if mirror else {}
        self.observation_mirror = Mirror.joined(list(self.mirrors.values())) if self.mirrors else None
        self.action_mirror = self.mirrors.get("last_action")
        self.prepare()

    def prepare(self) -> None:
        """Derive the constants of a subclass's own terms. This is the constructor's last step."""

    def habits(self) -> Habits:
        """Return the defaults that suit `robot`."""
        raise NotImplementedError

    def uncertain_joints(self) -> dict[str, Any]:
        """Return the part of a `Randomization` that stands for what a file cannot know of real joints."""
        robot, model = self.robot, self.model
        damping = 0.25 * model.dof_damping[robot.dofs].mean() + 0.1 * robot.kd.min()
        friction = 0.5 * model.dof_frictionloss[robot.dofs].mean() + 0.001 * robot.weight * robot.reach
        return {
            "gains": (0.9, 1.1),
            "joint_damping": (-damping, damping),
            "joint_friction": (-friction, friction),
            "encoder_offset": (-0.02, 0.02),
        }

    def _describe_robot(self, action_scale: Numbers, start_height: float | None) -> None:
        robot, joints, stance = self.robot, self.robot.joints, self.robot.stance
        in_legs = np.isin(joints, [joint for leg in robot.legs for joint in leg.joints])
        self.action_scale = _setting("action_scale", action_scale, 0.5 * in_legs, len(joints), "non-negative")
        robot.require_standing(self.action_scale)
        self.pose_weights = np.where(np.isin(joints, robot.knees()), 0.1, 1.0)
        self.angle_places = self.model.jnt_qposadr[joints].astype(np.int64)
        self.speed_places = self.model.jnt_dofadr[joints].astype(np.int64)
        self.default_pose = stance.qpos[self.angle_places]
        low, high = joint_ranges(self.model)[joints].T - self.default_pose
        margin = 0.05 * np.nan_to_num(high - low, posinf=0)
        self.soft_limits = np.array([np.minimum(low + margin, 0), np.maximum(high - margin, 0)])
        self.foot_sensors, self.foot_geoms = robot.foot_sensors, robot.foot_geoms
        height = _setting(
            "start_height", start_height, stance.qpos[2] - robot.floor_height, sign="any"
        ).item()
        self.start_qpos = np.array([*stance.qpos[:2], robot.floor_height + height, *stance.qpos[3:]])
        self.base, center = BaseFrame.of(stance, robot.floor_height), stance.hips.mean(0)
        self.standing_height = float(center[2] - robot.floor_height)
        around = np.arctan2(*(stance.ends - center)[:, 1::-1].T)
        self.foot_signs = np.where(around.argsort().argsort() % 2, 1.0, -1.0)
        """Neighbours differ, and feet of the same sign swing together."""
        self.trunk, self.notes = robot.trunk, robot.notes(height)

    def _describe_ground(self, is_graded: bool, height_scan: bool | str | None) -> None:
        robot, field = self.robot, self.robot.scene.field
        self.ground = Ground.of(self.model, field, robot.floor_height) if field else None
        self.records_terms = not field  # the tape would copy the whole field of heights in each step
        feet = (robot.stance.ends - self.start_qpos[:3])[:, :2]
        if self.ground:
            toes = np.array([[-0.15, 0], [0, 0], [0.15, 0]]) * robot.reach * self.has_soles
            places, self.hardest_starts = self.ground.starts((feet[:, None] + toes).reshape(-1, 2), is_graded)
            self.starts = np.column_stack(
                [places[:, :3] + [0, 0, self.start_qpos[2]], np.zeros((len(places), 4))]
            )
            for start, yaw in zip(self.starts, places[:, 3], strict=True):
                turn = np.array([math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)])
                mujoco.mju_mulQuat(start[3:], turn, self.start_qpos[3:7])
        if field and not is_graded:
            self.notes.append(f"The ground is the file's height field {field}.")
        spacing = max(0.15 * robot.ground_scale, 0.75 * abs(feet).max())
        self.scan_points = spacing * (np.indices(_SCAN).reshape(2, -1).T - 2)
        self.scan_gain = float(height_scan != "zeros")
        has_scan = bool(field if height_scan is None else height_scan)
        self.settled = {"height_scan": has_scan}
        if not has_scan:
            del self.marks["height_scan"]

    def _find_mirrors(self) -> dict[str, Mirror]:
        """Return the mirror of each observed term, in order, or none at all."""
        found = derive_mirrors(self.robot, self.action_scale)
        if not found:
            self.notes.append("Its two sides differ, so its strides are not mirrored.")
            return {}
        joints, feet = found
        vector, axis, same = Mirror.of_signs(1, -1, 1), Mirror.of_signs(-1, 1, -1), Mirror.of_signs(1)
        scan = np.arange(math.prod(_SCAN)).reshape(_SCAN)[:, ::-1].ravel()
        known = {
            Legged.linear_velocity: vector,
            Legged.angular_velocity: axis,
            Legged.gravity: vector,
            Legged.joint_offsets: joints,
            Legged.joint_speeds: joints,
            Legged.last_action: joints,
            Legged.velocity_command: Mirror.of_signs(1, -1, -1),
            Legged.clock: Mirror.of_signs(-1, -1),
            Legged.height_scan: Mirror(scan, np.ones(len(scan))),
            Legged.true_motion: Mirror.joined([vector, axis, vector, same]),
            Legged.feet: Mirror.joined([feet, feet]),
            Legged.friction_and_mass: Mirror.joined([same, same]),
        }
        methods = {name: getattr(type(self), name) for name in self.observed_terms()}
        if unknown := [name for name, method in methods.items() if method not in known]:
            self.notes.append(f"Its strides are not mirrored, since it has its own {', '.join(unknown)}.")
            return {}
        return {name: known[method] for name, method in methods.items()}

    def action_bounds(self) -> Array:
        return np.outer([-1.0, 1.0], np.ones(len(self.robot.joints)))

    def filmed_model(self) -> Any:
        return self.robot.filmed_model

    def steer(self, shares: Array) -> str:
        low, high = self.command_ranges
        self.steered = abs(shares) * np.where(shares > 0, high, low)
        return "{:.2f} m/s forward, {:.2f} m/s left, {:.2f} rad/s".format(*self.steered + 0.0)

    def controller(self) -> dict[str, Any]:
        model, robot, dofs = self.model, self.robot, self.speed_places
        arrays = {
            "default_pose": self.default_pose,
            "action_scale": self.action_scale,
            "kp": robot.kp,
            "kd": robot.kd,
            "torque_limits": robot.torque_ranges.clip(-1e9, 1e9),
            "joint_damping": model.dof_damping[dofs],
            "joint_friction": model.dof_frictionloss[dofs],
            "joint_armature": model.dof_armature[dofs],
            **self.base.in_trunk(),
            "command_ranges": self.command_ranges.T,
            "start_qpos": self.start_qpos,
        }
        controller = {"joints": [model.joint(joint).name for joint in robot.joints]}
        controller |= {name: values.tolist() for name, values in arrays.items()}
        # A graph that stops the clock itself needs one that always runs.
        rest: dict[str, Any] = {
            "gait_hz": self.gait_hz,
            "idle_below": 0 if self.closing_steps else IDLE_BELOW,
        }
        if robot.held:
            rest["held"] = robot.held
        if "height_scan" in self.marks:
            rest |= {"scan_points": self.scan_points.tolist(), "standing_height": self.standing_height}
        rest["gait"] = {
            "closing_steps": self.closing_steps,
            "prior": [np.asarray(each).tolist() for each in self.prior or ()],
            "footing": [np.asarray(each).tolist() for each in self.footing or ()],
            "mirrors": {name: [each.tolist() for each in mirror] for name, mirror in self.mirrors.items()},
        }
        return controller | rest

    def around_policy(self, controller: dict[str, Any]) -> AroundPolicy:
        return WholeController(controller)
