"""A user's legged robot, made ready for training. `J` is the number of actuated joints."""

import abc
import copy
import functools
import math
from typing import Any, ClassVar

import mujoco
import numpy as np

from rollforge.envs.base import Array
from rollforge.envs.mujoco.log import quiet_mujoco
from rollforge.envs.mujoco.model_file import compiled
from rollforge.envs.mujoco.settings import numbers
from rollforge.envs.tasks.legged import servos
from rollforge.envs.tasks.legged.legs import actuated_joints
from rollforge.envs.tasks.legged.scene import OWN, Scene, label, span
from rollforge.envs.tasks.legged.stance import Stance
from rollforge.envs.tasks.legged.terrain import CELL, rough_heights

CONTROL_SECONDS = 0.02
_SMALL_BELOW = 0.28
"""Legs of fewer metres need shorter time steps and thinner contacts."""


class Robot(abc.ABC):
    """A file's robot with a position servo on each actuated joint, and a sensor of each foot's height.

    A subclass says how its kind of robot stands, and which gains suit it. `finish` then makes the `model`.

    Attributes:
        joints: The actuated joints, in the order of the file's actuators, of `ctrl` and of the action.
        data: The scene's, in the standing pose.
        reach: Metres from hip to foot.
        size: That, as a multiple of `usual_reach`.
        foot_geoms: The geoms of each foot in `model`, [feet, geoms].
        foot_sensors: The places in `sensordata` of their heights above the floor.
    """

    kind: ClassVar[str]
    usual_reach: ClassVar[float]
    """That of the robot for which the task's numbers were chosen."""
    camera: ClassVar[tuple[float, float, float]]
    """Where a film is taken from, at size 1."""

    def __init__(self, scene: Scene, fast: bool, feet: Any, pose: Any, forward: Any) -> None:
        self.scene, self.is_fast = scene, fast
        self.held: dict[str, Any] = {}
        """What a controller needs to hold the joints that the policy leaves alone."""
        self.stance = stance = self.stand(feet, pose, forward)
        self.legs, model = stance.legs, scene.model
        self.joints = list(actuated_joints(model))
        self.dofs, self.mass = model.jnt_dofadr[self.joints], float(model.body_subtreemass[scene.trunk])
        self.weight = self.mass * float(np.linalg.norm(model.opt.gravity))
        self.reach = float(np.linalg.norm(stance.hips - stance.ends, axis=1).mean())
        self.size = self.reach / self.usual_reach
        self.torque_ranges = servos.torque_ranges(model)
        self.data = mujoco.MjData(model)
        self.data.qpos = stance.qpos
        mujoco.mj_forward(model, self.data)
        self.floor_height = float(self.data.geom_xpos[scene.floor, 2])
        self._timestep = model.opt.timestep
        if fast:
            self._timestep = CONTROL_SECONDS / max(2, math.ceil(1.6 / math.sqrt(self.reach / _SMALL_BELOW)))
        self.substeps = max(1, round(CONTROL_SECONDS / self._timestep))
        self.ground_scale = min(1.0, self.reach / 0.25)
        """The factor on the lengths of rough ground."""

    @abc.abstractmethod
    def stand(self, feet: Any, pose: Any, forward: Any) -> Stance:
        """Find the legs and the standing pose. This may change the scene."""

    @abc.abstractmethod
    def knees(self) -> list[int]:
        """Return the joint of each leg that bends most in a stride."""

    @abc.abstractmethod
    def suitable_gains(self, inertia: Array, damping: Array) -> tuple[Array, Array]:
        """Return the stiffness and the whole damping that suit joints with some inertia and damping, [J]."""

    def least_armature(self) -> Array:
        """Return the armature, [J], below which a light link would chatter while its motor saturates."""
        return np.asarray(self.kd * self._timestep * 1.5)

    def finish(self, kp: Any, kd: Any, keep_damping: bool, step_height: float | None) -> None:
        """Make the `model`, on rough ground if there is a `step_height`."""
        scene, model = self.scene, self.scene.model
        self.kp, self.kd = self._gains(keep_damping or not self.is_fast)
        self.kp = self.kp if kp is None else numbers("kp", kp, len(self.joints), "positive")
        self.kd = self.kd if kd is None else numbers("kd", kd, len(self.joints), "non-negative")
        self._foot_names = [
            label(model.geom(x)) if model.geom(x).name else label(model.body(model.geom_bodyid[x]))
            for x, *_ in self.stance.feet
        ]
        sensors = self._add_sensors()
        if step_height:
            scene.add_field(rough_heights(step_height), CELL * self.ground_scale)
        servos.install_servos(scene, self.kp, self.kd)
        if self.is_fast:
            self._simplify_joints(keep_damping)
            self._simplify_contacts()
        self.model = self._compile()
        self.trunk, most = int(self.model.jnt_bodyid[0]), max(map(len, sensors))
        ids = np.array([np.resize([self.model.sensor(x).id for x in foot], most) for foot in sensors])
        self.foot_sensors = self.model.sensor_adr[ids].astype(np.int64)
        self.foot_geoms = self.model.sensor_objid[ids].astype(np.int64)

    def _gains(self, is_damped: bool) -> tuple[Array, Array]:
        model = self.scene.model
        dense = np.zeros((model.nv, model.nv))
        mujoco.mj_fullM(model, self.data, dense)
        passive = model.dof_damping[self.dofs] * is_damped
        kp, damping = self.suitable_gains(dense.diagonal()[self.dofs], passive)
        if self.is_fast:  # a servo keeps some damping, in case the real joint has less than the file's
            return kp, np.maximum(damping - passive, damping / 2)
        stable = 1 / (model.dof_invweight0[self.dofs] * self._timestep)
        kd = np.clip(damping - passive, 0, stable)
        for index, gains in servos.own_gains(model).items():
            kp[index], kd[index] = gains
        return kp, kd + 0.0

    def _add_sensors(self) -> list[list[str]]:
        scene, geom = self.scene, mujoco.mjtObj.mjOBJ_GEOM
        floor = {"reftype": geom, "refname": scene.model.geom(scene.floor).name, "cutoff": 10 * self.size}
        for index in (each for foot in self.stance.feet for each in foot):
            foot = scene.geoms[index]
            foot.name = foot.name or f"{OWN}foot_{index}"
            kind = mujoco.mjtSensor.mjSENS_GEOMDIST
            scene.spec.add_sensor(
                name=f"{OWN}height_{index}", type=kind, objtype=geom, objname=foot.name, **floor
            )
        return [[f"{OWN}height_{index}" for index in foot] for foot in self.stance.feet]

    def _simplify_joints(self, keep_damping: bool) -> None:
        scene, option = self.scene, self.scene.spec.option
        joints = [scene.spec.joint(scene.model.joint(each).name) for each in self.joints]
        if not keep_damping:
            scene.changes.append("removed the joints' passive damping and friction")
            for joint in joints:
                joint.damping[:], joint.frictionloss = 0, 0
        least, before = self.least_armature(), np.array([joint.armature for joint in joints])
        for joint, armature in zip(joints, np.maximum(least, before), strict=True):
            joint.armature = armature
        if (least > before).any():
            raised = span(np.maximum(least, before))
            scene.changes.append(f"raised the joints' armature to {raised} (the file has {span(before)})")
        steps = f"steps of {1000 * self._timestep:.3g} ms (the file has {1000 * option.timestep:.3g} ms)"
        scene.changes.append(f"{steps}, with implicitfast and 10 Newton iterations")
        option.timestep, option.integrator = self._timestep, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.solver, option.iterations, option.ls_iterations = mujoco.mjtSolver.mjSOL_NEWTON, 10, 20
        option.noslip_iterations, option.enableflags = 0, 0

    def _simplify_contacts(self) -> None:
        scene, feet = self.scene, [each for foot in self.stance.feet for each in foot]
        for pair in list(scene.spec.pairs):
            scene.spec.delete(pair)
        ground = [scene.geoms[scene.floor], *([scene.spec.geom(scene.field)] if scene.field else [])]
        depth = 0.023 * min(1, self.reach / _SMALL_BELOW)
        for geom in scene.spec.geoms:
            geom.contype = geom.conaffinity = 0
            geom.condim, geom.margin, geom.gap = 3, 0, 0
            geom.solref, geom.solimp = [2 * self._timestep, 1], [0.9, 0.95, depth, 0.5, 2]
        for index in feet:
            scene.geoms[index].contype = 1
        for geom in ground:
            geom.conaffinity = 1
        scene.spec.option.cone, scene.spec.option.impratio = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1
        scene.changes.append(
            "only the feet and the ground collide, with condim 3, a pyramidal cone and default softness"
        )

    def _compile(self) -> Any:
        """Leave out what is only drawn, since a step would still move it."""
        spec = self.scene.spec.copy()
        if spec.compiler.inertiafromgeom != mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
            spec.compiler.discardvisual = True
        if self.held and self.is_fast:
            spec.compiler.fusestatic = True
        return compiled(spec, self.scene.path)

    def _stands(self, reach: Array) -> bool:
        """Whether it stays up for a second, while each target leans up to `reach` against its joint's sag."""
        model, data, stance = copy.copy(self.model), mujoco.MjData(self.model), self.stance
        if self.scene.field:  # out of the way
            model.geom(self.scene.field).pos[2] -= 1e3
            model.geom(self.scene.field).sameframe = 0
        places = model.jnt_qposadr[self.joints]
        data.qpos = stance.qpos
        pose = stance.qpos[places]
        with quiet_mujoco():
            for _ in range(50 * self.substeps):
                data.ctrl = pose + np.clip(2 * (pose - data.qpos[places]), -reach, reach)
                mujoco.mj_step(model, data)
        self.scene.require(
            not data.warning.number.any(),
            "its simulation diverges while it stands. Check its masses, kp and kd",
        )
        hips = data.xanchor[[leg.joints[0] for leg in self.legs], 2] - self.floor_height
        return bool((hips > 0.55 * (stance.hips[:, 2] - self.floor_height)).all())

    def require_standing(self, action_scale: Array) -> None:
        """Refuse a robot that sinks even with the help that a policy could give its servos."""
        stance = self.stance
        self.scene.require(
            self._stands(0 * action_scale) or self._stands(action_scale),
            f"it cannot stand in {stance.origin} for a second, with {self.mass:.3g} kg, "
            f"a kp of {span(self.kp)} and torques of up to {span(self.torque_ranges[:, 1])} N m. "
            "Check those, or set pose",
        )

    @functools.cached_property
    def filmed_model(self) -> Any:
        return self.scene.filmed(self.size * np.array(self.camera))

    def notes(self, start_height: float) -> list[str]:
        scene, angles = self.scene, self.stance.qpos[self.model.jnt_qposadr[self.joints]]
        pose = f" ({', '.join(f'{x:.2f}' for x in angles)})" if "keyframe" not in self.stance.origin else ""
        summary = (
            f"{scene.path.name}: {self.mass:.3g} kg, {len(self.joints)} joints, "
            f"feet {', '.join(self._foot_names)}, forward along {self.stance.forward}. "
            f"It starts {start_height:.3g} m high in {self.stance.origin}{pose}, "
            f"with kp {span(self.kp)} and kd {span(self.kd)}."
        )
        if not scene.changes:
            return [summary]
        remedy = " (--data.env_kwargs.physics published keeps the file's physics)" if self.is_fast else ""
        return [summary, f"Changed in the model{remedy}:", *(f"  {change}" for change in scene.changes)]
