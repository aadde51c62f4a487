"""Reducing a user's scene to one robot on a flat floor."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rollforge.envs.base import Array, EnvError
from rollforge.envs.mujoco.model_file import compiled, read_spec

OWN = "rollforge_"
"""Begins the name of whatever is added to a model."""
_ALL_BITS = 2**31 - 1
_SKY = (0.78, 0.86, 0.94)


def label(element: Any) -> str:
    """Return the name of a model's body, joint or geom, or its number if it has none."""
    return str(element.name or f"#{element.id}")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


class Scene:
    """A file's robot, whose free joint comes first in `qpos`, and a floor.

    Attributes:
        spec, model: The scene as it now is. `compile` brings `model` up to date.
        geoms: The spec's, by their ids in `model`. An edit of the spec makes it forget those.
        keyframes: The robot's part of each of the file's keyframes, by name.
        changes: What has been changed, in words for the user.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.changes = path, list[str]()
        self.spec = read_spec(path)
        if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in self.spec.joints):
            self.spec.compiler.fusestatic = False  # a URDF's trunk would become part of the world
        self.compile()
        trunk = self._find_trunk()
        if not self.model.body_jntnum[trunk]:
            self._set_free(trunk)
        self.require(self.model.opt.gravity[2] < 0, "its gravity does not point down along z")
        joints = np.flatnonzero(self.model.body_rootid[self.model.jnt_bodyid] == trunk)
        start, stop = np.append(self.model.jnt_qposadr, self.model.nq)[[joints[0], joints[-1] + 1]]
        self.keyframes: dict[str, Array] = {
            label(self.model.key(i)): self.model.key_qpos[i, start:stop].copy()
            for i in range(self.model.nkey)
        }
        roots = set(self.model.body_rootid[self.model.jnt_bodyid].tolist()) - {trunk}
        others = {label(self.model.body(x.id)): x for x in self.spec.worldbody.bodies if x.id in roots}
        self._floor = self._keep_floor()
        for element in (*self.spec.keys, *others.values()):
            self.spec.delete(element)
        if others:
            self.changes.append(f"removed the moving bodies {', '.join(others)}")
        self.compile()
        if not self.model.nactuator:
            self._add_motors()
        self.trunk = int(self.model.jnt_bodyid[0])

    def require(self, condition: object, reason: str) -> None:
        if not condition:
            raise EnvError(f"{self.path} cannot be used as a quadruped: {reason}")

    def compile(self) -> None:
        self.model = compiled(self.spec, self.path)
        self.geoms = {each.id: each for each in self.spec.geoms}

    @property
    def floor(self) -> int:
        return int(self.model.geom(self._floor).id)

    def _find_trunk(self) -> int:
        """Return the world's child that has the most joints below it."""
        model = self.model
        joints = np.bincount(model.body_rootid[model.jnt_bodyid], minlength=1)
        self.require((joints > 8).sum() < 2, f"it has {(joints > 8).sum()} robots. Keep one of them")
        trunk = int(joints.argmax())
        own = model.jnt_type[model.jnt_bodyid == trunk]
        self.require(
            trunk and (own == mujoco.mjtJoint.mjJNT_FREE).all(),
            "no body with legs has a free joint or can be given one. Put all legs under one trunk, and give "
            "that a <freejoint/> as its only joint",
        )
        return trunk

    def _set_free(self, trunk: int) -> None:
        """Give a fixed trunk the free joint that a URDF cannot state, also in each keyframe."""
        model = self.model
        start = model.jnt_qposadr[model.jnt_bodyid > trunk][0]
        place = [*model.body_pos[trunk], *model.body_quat[trunk]]
        poses = {key.name or f"#{index}": model.key_qpos[index] for index, key in enumerate(self.spec.keys)}
        body = next(each for each in self.spec.worldbody.bodies if each.id == trunk)
        for key in list(self.spec.keys):
            self.spec.delete(key)
        body.add_freejoint()
        for name, qpos in poses.items():
            self.spec.add_key(name=name, qpos=np.insert(qpos, start, place))
        self.changes.append(f"gave the body {label(model.body(trunk))} a free joint")
        self.compile()

    def _add_motors(self) -> None:
        """Drive every joint. A URDF's `effort` is the joint's own limit on its actuators' torque."""
        kinds = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
        joints = [joint for joint in self.spec.joints if joint.type in kinds]
        for index, joint in enumerate(joints):
            joint.name = joint.name or f"{OWN}joint_{index}"
            self.spec.add_actuator(target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        self.changes.append(f"gave each of its {len(joints)} joints a motor, since it has no actuators")
        self.compile()

    def _keep_floor(self) -> str:
        """Return the name of a level plane, which is the only fixed thing that is left to collide with."""
        model, data = self.model, mujoco.MjData(self.model)
        mujoco.mj_kinematics(model, data)
        fixed = [each for each in self.spec.geoms if not model.body_weldid[model.geom_bodyid[each.id]]]
        fixed += [each for each in self.spec.geoms if model.body_mocapid[model.geom_bodyid[each.id]] >= 0]
        paired = {*model.pair_geom1, *model.pair_geom2}
        solid = {each.id: each for each in fixed if each.contype or each.conaffinity or each.id in paired}
        level = [
            i
            for i in solid
            if model.geom_type[i] == mujoco.mjtGeom.mjGEOM_PLANE and data.geom_xmat[i, 8] > 0.9999
        ]
        floor = solid.pop(level[0]) if level else self._add_floor()
        floor.name = floor.name or f"{OWN}floor"
        for pair in list(self.spec.pairs):
            if {pair.geomname1, pair.geomname2} & {each.name for each in solid.values()}:
                self.spec.delete(pair)
        for geom in solid.values():
            geom.contype = geom.conaffinity = 0
            geom.rgba[3] = 0
        if solid:
            self.changes.append(
                f"took {counted(len(solid), 'fixed obstacle')} away, since the ground is flat"
            )
        return str(floor.name)

    def _add_floor(self) -> Any:
        self.changes.append("added a floor")
        plane = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": [0, 0, 0.05], "pos": [0, 0, 0], "group": 0}
        return self.spec.worldbody.add_geom(**plane, contype=_ALL_BITS, conaffinity=_ALL_BITS, condim=3)

    def filmed(self, camera: Array) -> Any:
        """Return a copy of the model with a chequered floor, a light, and one camera that follows the robot.

        Args:
            camera: Where that is, from the robot's centre of mass.
        """
        spec = self.spec.copy()
        spec.compiler.discardvisual = False
        squares = {
            "builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
            "rgb1": [0.8] * 3,
            "rgb2": [0.62, 0.66, 0.7],
        }
        spec.add_texture(
            name=f"{OWN}floor", type=mujoco.mjtTexture.mjTEXTURE_2D, width=64, height=64, **squares
        )
        sky = {"builtin": mujoco.mjtBuiltin.mjBUILTIN_FLAT, "rgb1": _SKY, "rgb2": _SKY}
        spec.add_texture(name=f"{OWN}sky", type=mujoco.mjtTexture.mjTEXTURE_SKYBOX, width=8, height=8, **sky)
        spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.4] * 3, [0.4] * 3
        material = spec.add_material(name=f"{OWN}floor", texuniform=True, texrepeat=[2, 2])
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = f"{OWN}floor"
        floor = spec.geom(self._floor)
        floor.material, floor.size[:2], floor.group, floor.rgba = f"{OWN}floor", 0, 0, [1, 1, 1, 1]
        for each in (*spec.cameras, *spec.lights):
            spec.delete(each)
        trunk = next(body for body in spec.worldbody.bodies if body.joints)
        trunk.add_camera(mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)
        trunk.add_light(
            mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM, diffuse=[0.45] * 3, cutoff=80, exponent=0
        )
        model = compiled(spec, self.path)
        back, right = (
            camera / np.linalg.norm(camera),
            np.cross([0, 0, 1], camera) / np.linalg.norm(camera[:2]),
        )
        model.cam_poscom0[0], model.cam_mat0[0] = (
            camera,
            np.transpose([right, np.cross(back, right), back]).flat,
        )
        model.light_poscom0[0], model.light_dir0[0] = [0, 0, 3 * np.linalg.norm(camera)], [0, 0, -1]
        own = model.body_rootid[model.geom_bodyid] == self.trunk
        if not (model.geom_group[own] < 3).any():  # MuJoCo hides the higher groups
            model.geom_group[own] = 0
        return model
