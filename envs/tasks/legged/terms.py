"""The terms that all legged robots share. `B` is the number of worlds, `J` of joints and `F` of feet."""

import math
from typing import Any

from rollforge.envs.mujoco.task import MujocoTask, term
from rollforge.envs.mujoco.worlds import Worlds
from rollforge.envs.tasks.legged.base_frame import BaseFrame
from rollforge.envs.tasks.legged.gait import Footing, Mirror, Prior, is_moving, is_second_half, steps_left
from rollforge.envs.tasks.legged.robot import Robot
from rollforge.envs.tasks.legged.terrain import Ground, turned

_HARDEST_AT = 0.7
"""The share of a run after which episodes start on the hardest ground."""


class LeggedTerms(MujocoTask):
    """What happens in a step. `Legged` derives the constants from a robot's file."""

    reward_floor = 0.0
    has_encoders = True
    closing_steps = 0
    """The steps that it takes in place before it stands."""
    overlap = 0.0
    """A foot stays on the ground while its sine of the phase is below this."""
    falls_at = (math.radians(60), 0.5)
    """The tilt, and the share of its height, at which it has fallen."""

    robot: Robot
    base: BaseFrame
    ground: Ground | None
    prior: Prior | None
    footing: Footing | None
    mirrors: dict[str, Mirror]
    observation_mirror: Mirror | None
    action_mirror: Mirror | None
    pace: float
    gait_hz: float
    swing_height: float
    standing_height: float
    hardest_starts: int
    scan_gain: float
    steered: Any = None
    """The command that someone has given with the keys, which replaces the random ones."""
    # Each of these is an array of the back end's library.
    starts: Any
    start_qpos: Any
    default_pose: Any
    action_scale: Any
    angle_places: Any
    speed_places: Any
    soft_limits: Any
    pose_weights: Any
    foot_geoms: Any
    foot_sensors: Any
    foot_signs: Any
    scan_points: Any
    command_ranges: Any
    command_chances: Any

    def to_policy(self, w: Worlds, observation: Any) -> Any:
        mirror = self.observation_mirror
        return mirror.in_second_half(w.xp, self._clock(w), observation) if mirror else observation

    def from_policy(self, w: Worlds, action: Any) -> Any:
        xp, clock = w.xp, self._clock(w)
        action = xp.clip(action, -1.0, 1.0)
        if self.action_mirror:
            action = self.action_mirror.in_second_half(xp, clock, action)
        if self.prior:
            w.prior_action = self.prior.action(xp, clock, w.command)
            if self.footing:
                w.prior_action += self.footing.action(xp, self.prior.sweep(xp, clock), w.command, w.scanned)
            action = action + w.prior_action
        return xp.astype(action, xp.float32)

    def control(self, w: Worlds) -> Any:
        return self.default_pose + self.action_scale * w.action - w.encoder_offsets

    def _running_clock(self, w: Worlds) -> Any:
        phase = w.steps * (2 * math.pi * self.gait_hz * self.dt)
        return w.xp.stack([w.xp.sin(phase), w.xp.cos(phase)], axis=1)

    def _clock(self, w: Worlds) -> Any:
        return self._running_clock(w) * (is_moving(w.command) | (w.steps_left > 0))[:, None]

    def _scan(self, w: Worlds) -> Any:
        """Return the ground's heights around the robot, which are 0 where it stands on the flat."""
        points = w.base_place[:, None] + turned(w.xp, self.scan_points, w.base_heading)
        heights = self.ground.height_at(w.xp, points) if self.ground else 0 * points[..., 0]
        return self.scan_gain * (heights - w.base_altitude[:, None] + self.standing_height)

    def sense(self, w: Worlds) -> None:
        xp = w.xp
        self.base.sense(w)
        if self.steered is not None:
            w.command = self.steered + w.zeros(3)
        w.offsets = w.qpos[:, self.angle_places] - self.default_pose
        heights = w.sensordata[:, self.foot_sensors]
        if self.ground:
            below = self.ground.height_at(xp, w.geom_xpos[:, self.foot_geoms, :2])
            heights = heights - below
            w.height = w.base_altitude - below.mean((1, 2))
        if "height_scan" in self.marks:
            w.scanned = self._scan(w)
        w.foot_heights = xp.min(heights, axis=2)
        w.touching = w.foot_heights < (0.008 if self.ground else 0.002) * self.robot.size
        w.last_peaks = xp.where(w.touching & (w.peaks > 0), w.peaks, w.last_peaks)
        w.peaks = xp.maximum(w.peaks, w.foot_heights) * ~w.touching
        if self.closing_steps:
            half = is_second_half(self._running_clock(w))
            has_stepped, w.stride_half = half != (w.stride_half > 0), 1.0 * half + w.zeros()
            w.steps_left = steps_left(xp, w.steps_left, self.closing_steps, has_stepped, w.command, w.down)

    @term.randomization()
    def miscalibrate(self, w: Worlds) -> None:
        limits, count = self.randomization.encoder_offset, len(self.robot.joints)
        w.encoder_offsets = w.uniform(*limits, count) if limits else w.zeros(count)

    @term.reset()
    def stand(self, w: Worlds) -> None:
        w.qpos = self.start_qpos
        w.qpos[:, self.angle_places] += w.uniform(-0.05, 0.05, len(self.angle_places))
        w.ctrl = self.default_pose
        w.peaks = w.last_peaks = w.zeros(len(self.robot.legs))
        w.steps_left = w.stride_half = w.zeros()
        w.prior_action = w.zeros(len(self.robot.joints))
        if self.ground:  # the curriculum is a window that slides along the starts
            easier = w.xp.clip(w.run_progress / _HARDEST_AT, None, 1.0) * (
                len(self.starts) - self.hardest_starts
            )
            w.qpos[:, :7] = self.starts[
                w.xp.astype(easier + w.uniform(0.0, self.hardest_starts - 0.01), w.xp.int64)
            ]

    @term.command(seconds=5.0)
    def command(self, w: Worlds) -> Any:
        drawn = w.uniform(*self.command_ranges, 3) * (w.uniform(0.0, 1.0, 3) < self.command_chances)
        return drawn if self.steered is None else self.steered + w.zeros(3)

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
        return w.offsets + w.encoder_offsets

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
        return self._clock(w)

    @term.observation("sensors", noise=0.01)
    def height_scan(self, w: Worlds) -> Any:
        return w.scanned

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

    def gait_of_each_foot(self, w: Worlds) -> Any:
        """A foot should follow the top of a sine wave through the air, and then be on the ground: [B, F]."""
        wave = (self._clock(w)[:, :1] * self.foot_signs - self.overlap) / (1 - self.overlap)
        miss = abs(w.foot_heights / self.swing_height - w.xp.clip(wave, 0.0, None))
        return 1.0 - 2 * w.xp.clip(miss, None, 1.0) + (w.touching == (wave <= 0))

    @term.reward(1.5)
    def gait(self, w: Worlds) -> Any:
        return self.gait_of_each_foot(w).mean(1)

    @term.reward(0.5)
    def pose(self, w: Worlds) -> Any:
        return w.xp.exp(-((w.offsets - self.action_scale * w.prior_action) ** 2 @ self.pose_weights))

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

    @term.reward(-0.2)
    def squared_torque(self, w: Worlds) -> Any:
        """The squared torques, in units of the robot's weight times its legs' reach."""
        return (w.actuator_force**2).sum(1) / (self.robot.weight * self.robot.reach) ** 2

    @term.reward(-2.0)
    def near_limits(self, w: Worlds) -> Any:
        """The radians by which the joints are within the outer 5% of their ranges."""
        return abs(w.offsets - w.xp.clip(w.offsets, *self.soft_limits)).sum(1)

    @term.termination()
    def fallen(self, w: Worlds) -> Any:
        tilt, share = self.falls_at
        return (w.down[:, 2] > -math.cos(tilt)) | (w.height < share * self.standing_height)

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
