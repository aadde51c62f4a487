"""Walk a quadruped in plain MuJoCo from an export of `ppo/quadruped`, without rollforge.

    python examples/drive.py policy.onnx robot.xml --command 0.8 0 0

Like a real robot's controller, it applies the motors' torques itself. The file keeps its own contacts and
time step, so this also shows whether a policy bears a change of simulator settings.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
import onnxruntime


def load_robot(path: str, controller: dict[str, Any]) -> Any:
    """Return the file's model with its actuators off, and with sensors at the policy's base frame."""
    spec = mujoco.MjSpec.from_file(path)
    trunk = spec.joint(controller["joints"][0]).parent
    while not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in trunk.joints):
        trunk = trunk.parent
    trunk.add_site(name="policy", pos=controller["base_position"], quat=controller["base_quaternion"])
    if not any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], contype=15, conaffinity=15)
    model = spec.compile()
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    # Some files put the motors' own damping in the joints, where it would add to the policy's kd.
    dofs = [model.joint(name).dofadr[0] for name in controller["joints"]]
    model.dof_damping[dofs], model.dof_frictionloss[dofs] = (
        controller["joint_damping"],
        controller["joint_friction"],
    )
    model.dof_armature[dofs] = controller["joint_armature"]
    return model


def walk(
    policy: str, robot: str, command: Sequence[float], seconds: float
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the simulation's data and the policy's readings, at each step of control."""
    session = onnxruntime.InferenceSession(policy)
    controller = json.loads(session.get_modelmeta().custom_metadata_map["controller"])
    model = load_robot(robot, controller)
    data, base, motion = mujoco.MjData(model), model.site("policy"), np.zeros(6)
    angles = [model.joint(name).qposadr[0] for name in controller["joints"]]
    dofs = [model.joint(name).dofadr[0] for name in controller["joints"]]
    pose, scale, kp, kd = (np.array(controller[key]) for key in ("default_pose", "action_scale", "kp", "kd"))
    start, limits = (
        model.jnt_qposadr[model.body_jntadr[base.bodyid[0]]],
        np.transpose(controller["torque_limits"]),
    )
    data.qpos[start : start + 7], data.qpos[angles] = controller["start_qpos"][:7], pose
    action, is_moving = np.zeros(len(pose)), np.abs(command).sum() >= controller["idle_below"]
    for step in range(round(seconds * controller["control_hz"])):
        mujoco.mj_forward(model, data)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, base.id, motion, True)
        phase = 2 * np.pi * controller["gait_hz"] * step / controller["control_hz"]
        readings = {
            "linear_velocity": motion[3:].copy(),
            "angular_velocity": motion[:3].copy(),
            "gravity": -data.site_xmat[base.id, 6:],
            "joint_offsets": data.qpos[angles] - pose,
            "joint_speeds": data.qvel[dofs],
            "last_action": action,
            "velocity_command": command,
            "clock": is_moving * np.array([np.sin(phase), np.cos(phase)]),
        }
        yield data, readings
        inputs = {
            name: np.concatenate([readings[part["name"]] for part in parts], dtype=np.float32)[None]
            for name, parts in controller["inputs"].items()
        }
        action = session.run(["action"], inputs)[0][0]
        while data.time + model.opt.timestep / 2 < (step + 1) / controller["control_hz"]:
            torque = kp * (pose + scale * action - data.qpos[angles]) - kd * data.qvel[dofs]
            data.qfrc_applied[dofs] = torque.clip(*limits)
            mujoco.mj_step(model, data)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="the .onnx file")
    parser.add_argument("robot", help="the MJCF file that it was trained on")
    parser.add_argument("--command", type=float, nargs=3, default=[0.8, 0, 0], help="m/s, m/s and rad/s")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    seen = [readings for _, readings in walk(options.policy, options.robot, options.command, options.seconds)]
    forward, left, turn = np.mean([[*x["linear_velocity"][:2], x["angular_velocity"][2]] for x in seen], 0)
    tilt = np.degrees(np.arccos(min(-x["gravity"][2] for x in seen)))
    print(f"Mean speed: {forward:.2f} m/s forward, {left:.2f} m/s left, {turn:.2f} rad/s.")
    print(f"Largest tilt: {tilt:.0f} degrees.")
