"""Holding a humanoid's waist, arms and head in the standing pose, so that the policy drives only the legs."""

from typing import Any

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.worlds import lineage
from rollforge.envs.tasks.legged.legs import actuated_joints
from rollforge.envs.tasks.legged.scene import Scene, counted
from rollforge.envs.tasks.legged.servos import torque_ranges
from rollforge.envs.tasks.legged.stance import Stance

_SERVO_HZ = 500
"""The held joints are stable under servos that run at least this often."""


def _stiff_gains(scene: Scene, stance: Stance, joints: list[int]) -> tuple[Array, Array]:
    """A policy that has learned with a rigid trunk shakes a soft one, so these are stiff and well damped."""
    model, data = scene.model, mujoco.MjData(scene.model)
    data.qpos, dofs, inertia = stance.qpos, model.jnt_dofadr[joints], np.zeros((model.nv, model.nv))
    mujoco.mj_forward(model, data)
    mujoco.mj_fullM(model, data, inertia)
    mobility = np.linalg.inv(inertia)[np.ix_(dofs, dofs)]
    weight = model.body_subtreemass[scene.trunk] * np.linalg.norm(model.opt.gravity)
    most = 2.5 * weight * np.linalg.norm(stance.hips - stance.ends, axis=1).mean()
    kp = np.minimum(most, (_SERVO_HZ / 5) ** 2 / mobility.diagonal())
    kd = np.minimum(2 * np.sqrt(kp * inertia.diagonal()[dofs]), _SERVO_HZ / mobility.diagonal())
    fastest = np.linalg.eigvals(mobility * kd).real.max(initial=0) / _SERVO_HZ
    return kp, kd / max(1, fastest / 1.5)  # at 2, the servos would overshoot more with each of their steps


def _weld(scene: Scene, qpos: Array, joints: list[int]) -> None:
    """Put the joints' bodies where `qpos` has them, and delete the joints and whatever refers to them."""
    model, spec, data = scene.model, scene.spec, mujoco.MjData(scene.model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    elements = [each for each in spec.joints if each.id in joints]
    wraps = (model.wrap_type == mujoco.mjtWrap.mjWRAP_JOINT) & np.isin(model.wrap_objid, joints)
    tendons = [x for x in spec.tendons if wraps[model.tendon_adr[x.id] :][: model.tendon_num[x.id]].any()]
    names = {each.name for each in (*elements, *tendons)} - {""}
    couplings = (mujoco.mjtEq.mjEQ_JOINT, mujoco.mjtEq.mjEQ_TENDON)
    sensed = (mujoco.mjtObj.mjOBJ_JOINT, mujoco.mjtObj.mjOBJ_TENDON)
    referring = [x for x in spec.equalities if x.type in couplings and names & {x.name1, x.name2}]
    referring += [x for x in spec.sensors if x.objtype in sensed and x.objname in names]
    for index, body in {each.parent.id: each.parent for each in elements}.items():  # an edit voids the ids
        parent, turn = model.body_parentid[index], np.zeros(4)
        mujoco.mju_mulQuat(turn, data.xquat[parent] * [1, -1, -1, -1], data.xquat[index])
        body.set_frame(body.parent.add_frame())  # its place is now in the parent's own frame
        body.pos = (data.xpos[index] - data.xpos[parent]) @ data.xmat[parent].reshape(3, 3)
        body.quat, body.alt.type = turn, mujoco.mjtOrientation.mjORIENTATION_QUAT
    for element in (*referring, *tendons, *elements):
        spec.delete(element)


def hold_upper_body(scene: Scene, stance: Stance, weld: bool) -> tuple[dict[str, Any], Array]:
    """Weld all joints outside the legs, or else give them springs.

    Returns:
        What a robot's controller needs to hold them, and the stance's `qpos` in the changed scene.
    """
    model, spec, actuated = scene.model, scene.spec, actuated_joints(scene.model)
    thighs = {model.jnt_bodyid[leg.joints[0]] for leg in stance.legs}
    outside = [j for j in range(1, model.njnt) if thighs.isdisjoint(lineage(model, model.jnt_bodyid[j]))]
    driven = [joint for joint in actuated if joint in outside]
    if not outside:
        return {}, stance.qpos
    names, pose = [model.joint(joint).name for joint in driven], stance.qpos[model.jnt_qposadr[driven]]
    kp, kd = _stiff_gains(scene, stance, driven)
    limits = torque_ranges(model)[np.isin(list(actuated), driven)].clip(-1e9, 1e9)
    held = {"joints": names, "default_pose": pose.tolist(), "kp": kp.tolist(), "kd": kd.tolist()}
    kept = {each for joint, own in actuated.items() if joint not in driven for each in own}
    unused = [each for each in spec.actuators if each.id not in kept]
    unused += [each for each in spec.sensors if each.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR]
    qpos = stance.qpos
    if weld:
        _weld(scene, qpos, outside)
        qpos = qpos[~np.isin(np.searchsorted(model.jnt_qposadr, range(model.nq), "right") - 1, outside)]
    else:
        unit = 180 / np.pi if spec.compiler.degree else 1
        for name, angle, stiffness, damping in zip(names, pose, kp, kd, strict=True):
            joint = spec.joint(name)
            joint.springref = angle * (unit if joint.type == mujoco.mjtJoint.mjJNT_HINGE else 1)
            joint.stiffness[0] = stiffness
            joint.damping[0] += damping
    for element in unused:
        spec.delete(element)
    how = "welded" if weld else "put stiff springs on"
    scene.changes.append(f"{how} {counted(len(outside), 'joint')} outside the legs, in the standing pose")
    scene.compile()
    return held | {"torque_limits": limits.tolist()}, qpos
