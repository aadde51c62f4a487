"""What a legged robot's controller does around its policy. `B` robots, `J` joints and `F` feet.

The functions take their array library `xp`, since the task calls them in training and an export contains
them. A `clock` is the sine and cosine of the stride's phase, [B, 2], or zeros while the robot stands.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.tasks.legged.robot import Robot

IDLE_BELOW = 0.05
"""A command asks the robot to stand if the sum of its absolute values is below this."""
_LEAD_SECONDS = 0.05
"""The prior is this far ahead of the clock, since the joints lag behind their targets."""
_FOLLOWING = 0.8
"""The share of the ground's unevenness that the prior takes up in the legs."""
_STUMBLING = 0.12
"""Radians of tilt at which a biped that stands takes steps again."""


def is_moving(command: Any) -> Any:
    return abs(command).sum(1) >= IDLE_BELOW


def is_second_half(clock: Any) -> Any:
    """The cosine decides where the sine is 0 but for rounding."""
    return clock[:, 0] + 1e-3 * clock[:, 1] < 0


def steps_left(xp: Any, left: Any, closing_steps: int, has_stepped: Any, command: Any, down: Any) -> Any:
    """Count down the steps that a robot takes in place before it stands, [B]."""
    must_step = is_moving(command) | (down[:, 2] > -math.cos(_STUMBLING))
    return xp.where(must_step, closing_steps + 0 * left, xp.where(has_stepped & (left > 0), left - 1, left))


class Mirror(NamedTuple):
    """Exchanges left and right in a vector."""

    order: Any
    signs: Any

    @classmethod
    def of_signs(cls, *signs: float) -> "Mirror":
        return cls(np.arange(len(signs)), np.array(signs, float))

    @classmethod
    def joined(cls, parts: Sequence["Mirror"]) -> "Mirror":
        starts = np.cumsum([0, *(len(part.order) for part in parts)])
        order = np.concatenate([start + part.order for start, part in zip(starts, parts, strict=False)])
        return cls(order, np.concatenate([part.signs for part in parts]))

    def in_second_half(self, xp: Any, clock: Any, values: Any) -> Any:
        """Mirror values, [B, size], so that both halves of a stride look the same to the policy."""
        return xp.where(is_second_half(clock)[:, None], values[:, self.order] * self.signs, values)


class Prior(NamedTuple):
    """An open-loop walk, to which the policy adds its corrections."""

    lead: Any
    """Takes a clock to the sine of each half of the feet and to the cosine, a little later: [2, 3]."""
    lifts: Any
    """The actions that lift each half of the feet by the swing's height, [2, J]."""
    strides: Any
    """The actions that put the feet at the start of a stride, for each unit of command, [3, J]."""
    overlap: Any
    """A foot stays on the ground while its sine is below this."""

    def sweep(self, xp: Any, clock: Any) -> Any:
        """Return a triangle wave, [B, 1], which moves a foot that is on the ground at a constant speed."""
        return xp.asin(0.999 * clock @ self.lead[:, 2:]) * (2 / math.pi)

    def action(self, xp: Any, clock: Any, command: Any) -> Any:
        swings = xp.clip((clock @ self.lead[:, :2] - self.overlap) / (1 - self.overlap), 0.0, None)
        return swings @ self.lifts + (self.sweep(xp, clock) * command) @ self.strides


class Footing(NamedTuple):
    """On rough ground, the prior shortens a leg where the scan shows higher ground under its foot."""

    ways: Any
    """From each foot at rest to each point of the scan, in units of the scan's spacing: [F, P, 2]."""
    swept: Any
    """How far each foot is from there, for each unit of sweep and of command, [F, 1, 1]."""
    lifts: Any
    """The actions that lift each foot, for each metre of ground, [F, J]."""
    from_lowest: Any
    """1 if the lowest foot stays where it is, since a leg is almost straight, and 0 if the mean foot does."""

    def action(self, xp: Any, sweep: Any, command: Any, scan: Any) -> Any:
        moved = self.swept * (sweep * command[:, :2])[:, None, None]
        nearness = xp.clip(1 - abs(self.ways - moved), 0.0, None)
        weights = nearness[..., 0] * nearness[..., 1]
        heights = (weights @ scan[:, :, None])[..., 0] / (weights.sum(2) + 1e-6)
        level = self.from_lowest * xp.amin(heights, 1) + (1 - self.from_lowest) * heights.mean(1)
        return (heights - level[:, None]) @ self.lifts


def _joint_changes(robot: Robot, shifts: Array, yaws: Array, has_soles: bool) -> Array:
    """Return the changes of the joints, [J], that move each foot by a shift and turn it by a yaw."""
    model, data = robot.scene.model, mujoco.MjData(robot.scene.model)
    data.qpos = robot.stance.qpos
    mujoco.mj_kinematics(model, data)
    for leg, shift, yaw in zip(robot.legs, shifts, yaws, strict=True):
        turn = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])
        frame = turn @ data.xmat[leg.body].reshape(3, 3) if has_soles else None
        leg.reach(model, data, leg.end(data) + shift, frame)
    return np.asarray((data.qpos - robot.stance.qpos)[model.jnt_qposadr[robot.joints]])


def derive_prior(
    robot: Robot, signs: Array, hz: float, height: float, overlap: float, scale: Array, has_soles: bool
) -> Prior:
    """Return the walk in which the feet of each of the `signs` swing together, `height` metres high."""
    up, level = np.array([0, 0, height]), np.zeros(len(signs))
    lifts = [_joint_changes(robot, np.outer(signs == half, up), level, has_soles) for half in (1, -1)]
    around, strides = robot.stance.ends - robot.stance.hips.mean(0), []
    small = 0.02 * robot.reach
    for x, y, yaw in np.eye(3):
        back = -signs * small  # a foot is behind as its swing begins
        shifts = back[:, None] * (np.array([x, y, 0]) + np.cross([0, 0, yaw], around))
        ahead, behind = (_joint_changes(robot, way * shifts, way * back * yaw, has_soles) for way in (1, -1))
        strides.append((ahead - behind) / (2 * small) / (4 * hz))
    sine, cosine = math.sin(2 * math.pi * hz * _LEAD_SECONDS), math.cos(2 * math.pi * hz * _LEAD_SECONDS)
    per_radian = np.divide(1, scale, out=np.zeros(len(scale)), where=scale > 0)
    lead = np.array([[cosine, -cosine, -sine], [sine, -sine, cosine]])
    return Prior(lead, np.array(lifts) * per_radian, np.array(strides) * per_radian, overlap)


def derive_footing(
    robot: Robot, prior: Prior, signs: Array, hz: float, height: float, points: Array, has_soles: bool
) -> Footing:
    """Return the footing that goes with a prior, for a scan at some `points` of a square grid."""
    feet, spacing = (
        (robot.stance.ends - robot.stance.hips.mean(0))[:, :2],
        np.linalg.norm(points[1] - points[0]),
    )
    in_leg = np.array([np.isin(robot.joints, leg.joints) for leg in robot.legs])
    lifts = _FOLLOWING * in_leg * prior.lifts.sum(0) / height
    return Footing(
        (points - feet[:, None]) / spacing,
        -signs[:, None, None] / (4 * hz * spacing),
        lifts,
        float(has_soles),
    )


def derive_mirrors(robot: Robot, scale: Array) -> tuple[Mirror, Mirror] | None:
    """Return the mirrors of the joints and of the feet, or None if the robot's two sides differ."""
    data, flip, center = robot.data, np.array([1, -1, 1]), robot.stance.hips.mean(0)
    ends, joints = robot.stance.ends - center, robot.joints
    feet = np.linalg.norm(ends[:, None] * flip - ends, axis=2).argmin(1)
    partners = {joint: joint for joint in joints}
    for leg, other in zip(robot.legs, feet, strict=True):
        if robot.legs[other] is leg or len(robot.legs[other].joints) != len(leg.joints):
            return None
        partners |= zip(leg.joints, robot.legs[other].joints, strict=True)
    order = np.array([joints.index(partners[joint]) for joint in joints])
    axes, anchors = data.xaxis[joints], data.xanchor[joints] - center
    signs = (-flip * axes * axes[order]).sum(1)  # an axis of rotation mirrors with the opposite sign
    off_axis = np.linalg.norm(np.cross(flip * anchors[order] - anchors, axes), axis=1)
    off_center = abs(data.subtree_com[robot.scene.trunk, 1] - center[1])
    is_symmetric = (
        (abs(signs) > 0.98).all()
        and max(*off_axis, off_center) < 0.03 * robot.reach
        and np.allclose([robot.kp[order], scale[order]], [robot.kp, scale], rtol=0.05)
        and (robot.scene.model.jnt_type[joints] == mujoco.mjtJoint.mjJNT_HINGE).all()
    )
    return (Mirror(order, np.sign(signs)), Mirror(feet, np.ones(len(feet)))) if is_symmetric else None
