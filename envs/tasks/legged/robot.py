"""A user's quadruped, made ready for training. `J` is the number of actuated joints."""

import functools
import math
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.log import quiet_mujoco
from rollforge.envs.mujoco.model_file import compiled
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.tasks.legged.legs import actuated_joints, find_legs
from rollforge.envs.tasks.legged.refusals import require_no_wheels, require_ranges_in_their_unit
from rollforge.envs.tasks.legged.scene import OWN, Scene, counted, label
from rollforge.envs.tasks.legged.stance import Stance

CONTROL_SECONDS = 0.02
USUAL_REACH, USUAL_MASS = 0.28, 12.5
"""Metres from hip to foot, and kilograms, of the robot for which the task's numbers were chosen."""


def _span(values: Array) -> str:
    return " to ".join(dict.fromkeys(f"{x:.3g}" for x in (values.min(), values.max())))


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


class Robot:
    """A file's quadruped with a position servo on each actuated joint, and a sensor of each foot's height.

    Attributes:
        joints: The actuated joints, in the order of the file's actuators, of `ctrl` and of the action.
        size: Its legs' reach, as a multiple of `USUAL_REACH`.
        foot_sensors: For each foot, the places in `sensordata` of its geoms' heights, [4, geoms].
    """

    def __init__(self, path: Path, fast: bool, feet: Any, pose: Any, forward: Any, kp: Any, kd: Any) -> None:
        self._scene = scene = Scene(path)
        self.legs, self._fast = find_legs(scene, feet), fast
        require_no_wheels(scene, self.legs)
        require_ranges_in_their_unit(scene, self.legs)
        self.stance = Stance(scene, self.legs, pose, forward)
        model, self._actuators = scene.model, actuated_joints(scene.model)
        self.joints, self.trunk = list(self._actuators), scene.trunk
        self._dofs, self.mass = model.jnt_dofadr[self.joints], float(model.body_subtreemass[scene.trunk])
        self.size = float(np.linalg.norm(self.stance.hips - self.stance.ends, axis=1).mean() / USUAL_REACH)
        self.torque_ranges = np.array([_torque_range(model, *each) for each in self._actuators.items()])
        self._data = mujoco.MjData(model)
        self._data.qpos = self.stance.qpos
        mujoco.mj_forward(model, self._data)
        self.floor_height = float(self._data.geom_xpos[scene.floor, 2])
        self._timestep = model.opt.timestep
        if fast:  # a small robot's contacts are shorter
            self._timestep = CONTROL_SECONDS / max(2, math.ceil(1.6 / math.sqrt(self.size)))
        self.kp, self.kd = self._gains()
        self.kp = self.kp if kp is None else numbers("kp", kp, len(self.joints), "positive")
        self.kd = self.kd if kd is None else numbers("kd", kd, len(self.joints), "non-negative")
        self._foot_names = [
            label(model.geom(x)) if model.geom(x).name else label(model.body(model.geom_bodyid[x]))
            for x, *_ in self.stance.feet
        ]
        sensors = self._add_sensors()
        self._install_servos()
        if fast:
            self._simplify_joints()
            self._simplify_contacts()
        self.model = self._compile()
        most = max(map(len, sensors))
        self.foot_sensors = np.array(
            [np.resize([self.model.sensor(x).adr[0] for x in foot], most) for foot in sensors]
        )
        self.substeps = max(1, round(CONTROL_SECONDS / self._timestep))

    def _gains(self) -> tuple[Array, Array]:
        """Return gains that carry the robot's weight, and that swing its legs well within a stride."""
        model, stance, tempo = self._scene.model, self.stance, 1 / math.sqrt(self.size)
        dense = np.zeros((model.nv, model.nv))
        mujoco.mj_fullM(model, self._data, dense)
        inertia, passive = dense.diagonal()[self._dofs], model.dof_damping[self._dofs] * (not self._fast)
        weight = self.mass * np.linalg.norm(model.opt.gravity)
        lever = max(
            np.linalg.norm((end - self._data.xanchor[leg.joints])[:, :2], axis=1).max()
            for leg, end in zip(self.legs, stance.ends, strict=True)
        )
        carrying = weight * max(self.size * USUAL_REACH, 1.4 * lever)
        kp = np.maximum.reduce(
            [np.full(len(inertia), carrying), inertia * (30 * tempo) ** 2, 40 * tempo * passive]
        )
        kd = np.maximum(kp / (70 * tempo) - passive, 0)
        if not self._fast:
            stable = 1 / (model.dof_invweight0[self._dofs] * self._timestep)
            kd = np.minimum(kd, stable)
            for index, own in enumerate(self._actuators.values()):
                if any(_is_servo(model, each) for each in own):
                    gears = np.square(model.actuator_gear[model.actuator_outadr[own], 0])
                    kp[index], kd[index] = -gears @ model.actuator_biasprm[own, 1:3]
        return kp, kd + 0.0

    def _add_sensors(self) -> list[list[str]]:
        scene, geom = self._scene, mujoco.mjtObj.mjOBJ_GEOM
        floor = {"reftype": geom, "refname": scene.model.geom(scene.floor).name, "cutoff": 10 * self.size}
        for index in (each for foot in self.stance.feet for each in foot):
            foot = scene.geoms[index]
            foot.name = foot.name or f"{OWN}foot_{index}"
            kind = mujoco.mjtSensor.mjSENS_GEOMDIST
            scene.spec.add_sensor(
                name=f"{OWN}height_{index}", type=kind, objtype=geom, objname=foot.name, **floor
            )
        return [[f"{OWN}height_{index}" for index in foot] for foot in self.stance.feet]

    def _install_servos(self) -> None:
        """Replace the actuators, since a file's may have gears, filters and controls of any kind."""
        spec, model, changes = self._scene.spec, self._scene.model, self._scene.changes
        motors = sum(not any(_is_servo(model, x) for x in own) for own in self._actuators.values())
        if others := model.nactuator - sum(map(len, self._actuators.values())):
            changes.append(f"removed {counted(others, 'actuator')} that acted on no single joint")
        if motors:
            changes.append(
                f"made {counted(motors, 'motor')} into position servos with the same torque limits"
            )
        own = [x for actuators in self._actuators.values() for x in actuators if _is_servo(model, x)]
        if own and (theirs := _span(-model.actuator_biasprm[own, 1])) != _span(self.kp):
            changes.append(f"replaced the servos' kp of {theirs}")
        on_actuators = [each for each in spec.sensors if each.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR]
        for element in (*on_actuators, *spec.actuators):
            spec.delete(element)
        for (joint, own), kp, kd, limits in zip(
            self._actuators.items(), self.kp, self.kd, self.torque_ranges, strict=True
        ):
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

    def _simplify_joints(self) -> None:
        scene, option = self._scene, self._scene.spec.option
        joints = [scene.spec.joint(scene.model.joint(each).name) for each in self.joints]
        passive = {"damping": [x.damping[0] for x in joints], "friction": [x.frictionloss for x in joints]}
        if had := [f"{name} ({_span(np.array(values))})" for name, values in passive.items() if any(values)]:
            scene.changes.append(f"removed the joints' passive {' and '.join(had)}")
        # A light link would chatter at this time step while its motor saturates.
        least, before = self.kd * self._timestep * 1.5, np.array([joint.armature for joint in joints])
        for joint, armature in zip(joints, np.maximum(least, before), strict=True):
            joint.damping[:], joint.frictionloss, joint.armature = 0, 0, armature
        if (least > before).any():
            raised = _span(np.maximum(least, before))
            scene.changes.append(f"raised the joints' armature to {raised} (the file has {_span(before)})")
        steps = f"steps of {1000 * self._timestep:.3g} ms (the file has {1000 * option.timestep:.3g} ms)"
        scene.changes.append(f"{steps}, with implicitfast and 10 Newton iterations")
        option.timestep, option.integrator = self._timestep, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.solver, option.iterations, option.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 10, 20
        option.noslip_iterations, option.enableflags = 0, 0

    def _simplify_contacts(self) -> None:
        scene, feet = self._scene, [each for foot in self.stance.feet for each in foot]
        for pair in list(scene.spec.pairs):
            scene.spec.delete(pair)
        for index, geom in scene.geoms.items():
            geom.contype, geom.conaffinity = int(index in feet), int(index == scene.floor)
            geom.condim, geom.margin, geom.gap = 3, 0, 0
            geom.solref, geom.solimp = [2 * self._timestep, 1], [0.9, 0.95, 0.023 * min(1, self.size), 0.5, 2]
        scene.spec.option.cone, scene.spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
        scene.changes.append(
            "only the feet and the floor collide, with condim 3, a pyramidal cone and default softness"
        )

    def _compile(self) -> Any:
        """Leave out what is only drawn, since a step would still move it."""
        spec = self._scene.spec.copy()
        if spec.compiler.inertiafromgeom != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
            spec.compiler.discardvisual = True
        return compiled(spec, self._scene.path)

    def _stands(self, reach: Array) -> bool:
        """Whether it stays up for a second, while each target leans up to `reach` against its joint's sag."""
        model, data, stance = self.model, mujoco.MjData(self.model), self.stance
        places = model.jnt_qposadr[self.joints]
        data.qpos = stance.qpos
        pose = stance.qpos[places]
        with quiet_mujoco():
            for _ in range(50 * self.substeps):
                data.ctrl = pose + np.clip(2 * (pose - data.qpos[places]), -reach, reach)
                mujoco.mj_step(model, data)
        self._scene.require(
            not data.warning.number.any(),
            "its simulation diverges while it stands. Check its masses, kp and kd",
        )
        hips = data.xanchor[[leg.joints[0] for leg in self.legs], 2] - self.floor_height
        return bool((hips > 0.55 * (stance.hips[:, 2] - self.floor_height)).all())

    def require_standing(self, action_scale: Array) -> None:
        """Refuse a robot that sinks even with the help that a policy could give its servos."""
        stance = self.stance
        self._scene.require(
            self._stands(0 * action_scale) or self._stands(action_scale),
            f"it cannot stand in {stance.origin} for a second, with {self.mass:.3g} kg, "
            f"a kp of {_span(self.kp)} and torques of up to {_span(self.torque_ranges[:, 1])} N m. "
            "Check those, or set pose",
        )

    @functools.cached_property
    def filmed_model(self) -> Any:
        return self._scene.filmed(self.size * np.array([0.45, -1.05, 0.3]))

    def notes(self, start_height: float) -> list[str]:
        scene, angles = self._scene, self.stance.qpos[self.model.jnt_qposadr[self.joints]]
        pose = f" ({', '.join(f'{x:.2f}' for x in angles)})" * ("keyframe" not in self.stance.origin)
        summary = (
            f"{scene.path.name}: {self.mass:.3g} kg, {len(self.joints)} joints, "
            f"feet {', '.join(self._foot_names)}, forward along {self.stance.forward}. "
            f"It starts {start_height:.3g} m high in {self.stance.origin}{pose}, "
            f"with kp {_span(self.kp)} and kd {_span(self.kd)}."
        )
        if not scene.changes:
            return [summary]
        remedy = " (--data.env_kwargs.physics published keeps the file's physics)" * self._fast
        return [summary, f"Changed in the model{remedy}:", *(f"  {change}" for change in scene.changes)]
