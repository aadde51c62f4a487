"""Walk a robot in plain MuJoCo from an export of `ppo/quadruped` or `ppo/biped`, without rollforge.

    python examples/drive.py policy.onnx robot.xml --command 0.8 0 0 --delay 0.02

Like a real robot's controller, it applies the motors' torques itself. The file keeps its own joints and
contacts, so this also shows whether a policy bears a change of simulator settings.
"""

import argparse
import collections
import json
from collections.abc import Iterator, Sequence
from typing import Any

import mujoco
import numpy as np
import onnxruntime

PLANE, FREE = mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtJoint.mjJNT_FREE


def load_robot(path: str, controller: dict[str, Any]) -> Any:
    """Return the file's model with its actuators off, and with a site at the policy's base frame."""
    spec = mujoco.MjSpec.from_file(path)
    spec.compiler.fusestatic = False
    trunk = spec.joint(controller["joints"][0]).parent
    while trunk.parent.name != "world":
        trunk = trunk.parent
    if not any(joint.type == FREE for joint in trunk.joints):  # as in a URDF
        for key in list(spec.keys):
            spec.delete(key)
        trunk.add_freejoint()
    trunk.add_site(name="policy", pos=controller["base_position"], quat=controller["base_quaternion"])
    if not any(geom.type in (PLANE, mujoco.mjtGeom.mjGEOM_HFIELD) for geom in spec.geoms):
        spec.worldbody.add_geom(type=PLANE, size=[0, 0, 1], contype=15, conaffinity=15)
    model = spec.compile()
    model.opt.timestep = min(model.opt.timestep, 0.002)  # the servos run once in each step
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    model.geom_group = model.body_weldid[model.geom_bodyid] > 0  # the scan's rays hit only group 0
    return model


def ground_under(model: Any, data: Any, point: Any) -> float:
    above, down, fixed = np.array([*point, 100.0]), np.array([0, 0, -1.0]), np.eye(6, dtype=np.uint8)[0]
    distance = mujoco.mj_ray(model, data, above, down, fixed, True, -1, None)
    return 100 - distance if distance >= 0 else 0.0


def read_sensors(model: Any, data: Any, controller: dict[str, Any]) -> dict[str, Any]:
    mujoco.mj_forward(model, data)
    base, motion, joints = data.site("policy"), np.zeros(6), [data.joint(x) for x in controller["joints"]]
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, base.id, motion, True)
    readings = {
        "linear_velocity": motion[3:],
        "angular_velocity": motion[:3],
        "gravity": -base.xmat[6:],
        "joint_offsets": np.concatenate([joint.qpos for joint in joints]) - controller["default_pose"],
        "joint_speeds": np.concatenate([joint.qvel for joint in joints]),
    }
    if "scan_points" in controller:
        x, y = base.xmat[[0, 3]] / np.linalg.norm(base.xmat[[0, 3]])
        points = base.xpos[:2] + np.array(controller["scan_points"]) @ [[x, y], [-y, x]]
        heights = np.array([ground_under(model, data, point) for point in points])
        readings["height_scan"] = heights - base.xpos[2] + controller["standing_height"]
    return readings


def walk(
    policy: str, robot: str, command: Sequence[float], seconds: float, delay: float = 0.0
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the simulation's data and the policy's readings, at each step of control."""
    session = onnxruntime.InferenceSession(policy)
    controller = json.loads(session.get_modelmeta().custom_metadata_map["controller"])
    model = load_robot(robot, controller)
    data, held = mujoco.MjData(model), controller.get("held", {})
    names, pose, kp, kd, limits = (
        np.array(controller[key] + held.get(key, []))
        for key in ("joints", "default_pose", "kp", "kd", "torque_limits")
    )
    angles, dofs = ([getattr(model.joint(x), at)[0] for x in names] for at in ("qposadr", "dofadr"))
    # A light joint whose file states no rotor would need faster servos.
    too_light = kd * model.opt.timestep * model.dof_invweight0[dofs] > 1.001
    model.dof_armature[dofs] += too_light * kd * model.opt.timestep
    start = model.jnt_qposadr[model.body_jntadr[model.site("policy").bodyid[0]]]
    data.qpos[start : start + 7], data.qpos[angles] = controller["start_qpos"][:7], pose
    if model.nhfield:
        mujoco.mj_forward(model, data)
        data.qpos[start + 2] += max(0.0, ground_under(model, data, controller["start_qpos"][:2]))

    on_their_way = collections.deque([pose] * round(delay / model.opt.timestep))
    outputs = [each.name for each in session.get_outputs()]
    states = {x.name: np.zeros([1, *x.shape[1:]], np.float32) for x in session.get_inputs()}
    action, is_moving = np.zeros(len(controller["joints"])), np.abs(command).sum() >= controller["idle_below"]
    for step in range(round(seconds * controller["control_hz"])):
        phase = 2 * np.pi * controller["gait_hz"] * step / controller["control_hz"]
        readings = read_sensors(model, data, controller)
        readings |= {"last_action": action, "velocity_command": np.array(command)}
        readings["clock"] = is_moving * np.array([np.sin(phase), np.cos(phase)])
        yield data, readings
        inputs = {
            name: np.concatenate([readings[part["name"]] for part in parts], dtype=np.float32)[None]
            for name, parts in controller["inputs"].items()
        }
        results = dict(zip(outputs, session.run(None, states | inputs), strict=True))
        states = {name: results[f"next_{name}"] for name in states if name not in inputs}
        action, target = results["action"][0], pose.copy()
        target[: len(action)] += controller["action_scale"] * action
        while data.time + model.opt.timestep / 2 < (step + 1) / controller["control_hz"]:
            on_their_way.append(target)
            torque = kp * (on_their_way.popleft() - data.qpos[angles]) - kd * data.qvel[dofs]
            data.qfrc_applied[dofs] = torque.clip(*limits.T)
            mujoco.mj_step(model, data)


def summarize(steps: Iterator[tuple[Any, dict[str, Any]]]) -> tuple[float, float, float, float]:
    """Return the mean speeds forward, left and around, and the largest tilt in degrees."""
    seen = [readings for _, readings in steps]
    forward, left, turn = np.mean([[*x["linear_velocity"][:2], x["angular_velocity"][2]] for x in seen], 0)
    return forward, left, turn, np.degrees(np.arccos(min(-x["gravity"][2] for x in seen)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="the .onnx file")
    parser.add_argument("robot", help="the MJCF or URDF file that it was trained on")
    parser.add_argument("--command", type=float, nargs=3, default=[0.8, 0, 0], help="m/s, m/s and rad/s")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--delay", type=float, default=0.0, help="seconds from an action to its effect")
    options = parser.parse_args()
    if not 0 <= options.delay <= 1:
        parser.error(f"--delay is in seconds, from 0 to 1, but is {options.delay:g}")
    forward, left, turn, tilt = summarize(walk(**vars(options)))
    print(f"Mean speed: {forward:.2f} m/s forward, {left:.2f} m/s left, {turn:.2f} rad/s.")
    print(f"Largest tilt: {tilt:.0f} degrees.")
