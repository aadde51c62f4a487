"""Faults in a robot's joints, named before they can be mistaken for a fault of its pose or its gains."""

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.worlds import lineage
from rollforge.envs.tasks.legged.legs import Leg
from rollforge.envs.tasks.legged.scene import Scene, label

_TURN = 2 * np.pi
_SLACK = 0.1
"""Radians by which a pose may lie outside a joint's range. MuJoCo's limits are soft."""


def _is_hinge(scene: Scene, joint: int) -> bool:
    return bool(scene.model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_HINGE)


def require_no_wheels(scene: Scene, legs: list[Leg]) -> None:
    """A wheel is a hinge without an end stop, whose level axis runs through the middle of a foot."""
    model, data = scene.model, mujoco.MjData(scene.model)
    mujoco.mj_kinematics(model, data)
    for geom in (each for leg in legs for each in leg.geoms):
        for joint in np.flatnonzero(np.isin(model.jnt_bodyid, lineage(model, model.geom_bodyid[geom])))[-1:]:
            endless = not model.jnt_limited[joint] or np.ptp(model.jnt_range[joint]) > 2 * _TURN
            axis = data.xaxis[joint]
            off_axis = np.linalg.norm(np.cross(data.geom_xpos[geom] - data.xanchor[joint], axis))
            spins = abs(axis[2]) < 0.7 and off_axis < 0.1 * model.geom_rbound[geom]
            scene.require(
                not (_is_hinge(scene, joint) and endless and spins),
                f"the joint {label(model.joint(joint))} turns a wheel, and wheels are not supported. "
                "Remove the wheels' joints and actuators, to walk on locked wheels",
            )


def require_ranges_in_their_unit(scene: Scene, legs: list[Leg]) -> None:
    """Refuse legs whose ranges are all absurd, in the way that a wrong unit of angles makes them."""
    model = scene.model
    joints = [x for leg in legs for x in leg.joints if _is_hinge(scene, x) and model.jnt_limited[x]]
    if not joints:
        return
    widths = np.ptp(model.jnt_range[joints], axis=1)
    low, high = model.jnt_range[joints[0]]
    example = f"its legs' joints have ranges such as {low:.3g} to {high:.3g} radians"
    example += f" ({label(model.joint(joints[0]))})"
    scene.require(
        not (scene.spec.compiler.degree and (widths < np.radians(2 * _TURN)).all()),
        f'{example}, since MuJoCo reads its angles as degrees. Add <compiler angle="radian"/>',
    )
    scene.require(
        not ((widths > 4 * _TURN) & (widths <= 720)).all(),
        f"{example}, which look like degrees. Write them in radians",
    )


def outside_range(scene: Scene, qpos: Array, joints: list[int]) -> str:
    """Describe the first of some joints that a pose puts out of its range, or return an empty text."""
    model = scene.model
    for joint in (each for each in joints if _is_hinge(scene, each)):
        angle = qpos[model.jnt_qposadr[joint]]
        low, high = model.jnt_range[joint] if model.jnt_limited[joint] else (-_TURN, _TURN)
        if not low - _SLACK <= angle <= high + _SLACK:
            return (
                f"puts the joint {label(model.joint(joint))} at {angle:.3g}, outside its range of {low:.3g} "
                f"to {high:.3g}. A pose is in radians, and not in degrees"
            )
    return ""
