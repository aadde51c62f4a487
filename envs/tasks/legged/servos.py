"""Replacing a file's actuators by one position servo on each joint."""

from typing import Any

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.tasks.legged.legs import actuated_joints
from rollforge.envs.tasks.legged.scene import Scene, counted, span


def _is_servo(model: Any, actuator: int) -> bool:
    return bool(model.actuator_biastype[actuator] and model.actuator_biasprm[actuator, 1] < 0)


def _torque_range(model: Any, joint: int, actuators: list[int]) -> Array:
    """Return the least and the most that a joint's actuators can exert."""
    total = np.zeros(2)
    for each in actuators:
        low, high = (
            model.actuator_forcerange[each] if model.actuator_forcelimited[each] else (-np.inf, np.inf)
        )
        control = model.actuator_ctrladr[each]
        is_motor = not (model.actuator_biastype[each] or model.actuator_gaintype[each])
        if is_motor and model.actuator_ctrllimited[control]:
            low, high = np.sort(model.actuator_gainprm[each, 0] * model.actuator_ctrlrange[control]).clip(
                low, high
            )
        gear = model.actuator_gear[model.actuator_outadr[each], 0]
        total += np.sort(gear * np.array([low, high])) if gear else 0
    return total.clip(*model.jnt_actfrcrange[joint]) if model.jnt_actfrclimited[joint] else total


def torque_ranges(model: Any) -> Array:
    """Return the least and the most torque of each actuated joint, [J, 2]."""
    return np.array([_torque_range(model, *each) for each in actuated_joints(model).items()])


def own_gains(model: Any) -> dict[int, Array]:
    """Return the kp and kd of each joint that has servos, by its place among the actuated joints."""
    return {
        index: -np.square(model.actuator_gear[model.actuator_outadr[own], 0])
        @ model.actuator_biasprm[own, 1:3]
        for index, own in enumerate(actuated_joints(model).values())
        if any(_is_servo(model, each) for each in own)
    }


def install_servos(scene: Scene, kps: Array, kds: Array) -> None:
    """Replace the actuators, since a file's may have gears, filters and controls of any kind."""
    spec, model, changes = scene.spec, scene.model, scene.changes
    actuated = actuated_joints(model)
    motors = sum(not any(_is_servo(model, x) for x in own) for own in actuated.values())
    if others := model.nactuator - sum(map(len, actuated.values())):
        changes.append(f"removed {counted(others, 'actuator')} that acted on no single joint")
    if motors:
        changes.append(f"made {counted(motors, 'motor')} into position servos with the same torque limits")
    own = [x for actuators in actuated.values() for x in actuators if _is_servo(model, x)]
    if own and (theirs := span(-model.actuator_biasprm[own, 1])) != span(kps):
        changes.append(f"replaced the servos' kp of {theirs}")
    on_actuators = [each for each in spec.sensors if each.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR]
    for element in (*on_actuators, *spec.actuators):
        spec.delete(element)
    for (joint, own), kp, kd, limits in zip(actuated.items(), kps, kds, torque_ranges(model), strict=True):
        name = model.joint(joint).name
        gears = np.square(model.actuator_gear[model.actuator_outadr[own], 0])
        servo = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.dyntype, servo.actdim, servo.gear[0], servo.inheritrange = mujoco.mjtDyn.mjDYN_NONE, 0, 1, 0
        servo.gaintype, servo.biastype = mujoco.mjtGain.mjGAIN_FIXED, mujoco.mjtBias.mjBIAS_AFFINE
        servo.gainprm[:3], servo.biasprm[:3] = [kp, 0, 0], [0, -kp, -kd]
        servo.ctrllimited = servo.actlimited = mujoco.mjtLimited.mjLIMITED_FALSE
        servo.forcelimited = int(np.isfinite(limits).all())
        servo.forcerange = np.nan_to_num(limits, posinf=0, neginf=0)
        servo.armature, servo.damping[:] = 0, 0
        spec.joint(name).armature += gears @ model.actuator_armature[own]
        spec.joint(name).damping[0] += gears @ model.actuator_damping[own]
