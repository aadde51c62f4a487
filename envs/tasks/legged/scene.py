"""Reducing a user's scene to one robot, a floor, and at most one height field."""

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


def span(values: Array) -> str:
    return " to ".join(dict.fromkeys(f"{x:.3g}" for x in (values.min(), values.max())))


def _draw_links(trunk: Any, radius: float) -> None:
    """Join each body to its children by a rod, so that a file with few geoms shows a whole robot."""
    for body in trunk.find_all("body"):
        if np.linalg.norm(body.pos) > radius / 10:
            rod = {
                "type": mujoco.mjtGeom.mjGEOM_CAPSULE,
                "size": [radius, 0, 0],
                "fromto": [0, 0, 0, *body.pos],
            }
            body.parent.add_geom(**rod, rgba=[0.25, 0.28, 0.34, 1], contype=0, conaffinity=0, density=0)


class Scene:
    """A file's robot, whose free joint comes first in `qpos`, and a floor.

    Attributes:
        spec, model: The scene as it now is. `compile` brings `model` up to date.
        geoms: The spec's, by their ids in `model`. An edit of the spec makes it forget those.
        keyframes: The robot's part of each of the file's keyframes, by name.
        changes: What has been changed, in words for the user.
        field: The name of the height field's geom, or an empty text.
    """

    def __init__(self, path: Path, kind: str, keeps_field: bool) -> None:
        self.path, self.changes, self._kind = path, list[str](), kind
        self.field = ""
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
        self._floor = self._keep_ground(keeps_field)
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
            raise EnvError(f"{self.path} cannot be used as a {self._kind}: {reason}")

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

    def _keep_ground(self, keeps_field: bool) -> str:
        """Return the name of a level plane. It and a height field are all that is left to collide with."""
        model, data = self.model, mujoco.MjData(self.model)
        mujoco.mj_kinematics(model, data)
        fixed = [each for each in self.spec.geoms if not model.body_weldid[model.geom_bodyid[each.id]]]
        fixed += [each for each in self.spec.geoms if model.body_mocapid[model.geom_bodyid[each.id]] >= 0]
        paired = {*model.pair_geom1, *model.pair_geom2}
        solid = {each.id: each for each in fixed if each.contype or each.conaffinity or each.id in paired}
        level = [i for i in solid if data.geom_xmat[i, 8] > 0.9999]
        planes = [i for i in level if model.geom_type[i] == mujoco.mjtGeom.mjGEOM_PLANE]
        fields = [i for i in level if model.geom_type[i] == mujoco.mjtGeom.mjGEOM_HFIELD]
        lowest = 0.0
        if fields and keeps_field:
            field, lowest = solid.pop(fields[0]), data.geom_xpos[fields[0], 2]
            self.field = field.name = field.name or f"{OWN}field"
        floor = solid.pop(planes[0]) if planes else self._add_floor(lowest)
        floor.name = floor.name or f"{OWN}floor"
        for pair in list(self.spec.pairs):
            if {pair.geomname1, pair.geomname2} & {each.name for each in solid.values()}:
                self.spec.delete(pair)
        for geom in solid.values():
            geom.contype = geom.conaffinity = 0
            geom.rgba[3] = 0
        if solid:
            self.changes.append(f"took {counted(len(solid), 'fixed obstacle')} away")
        return str(floor.name)

    def _add_floor(self, height: float) -> Any:
        self.changes.append("added a floor")
        plane = {"type": mujoco.mjtGeom.mjGEOM_PLANE, "size": [0, 0, 0.05], "pos": [0, 0, height], "group": 0}
        return self.spec.worldbody.add_geom(**plane, contype=_ALL_BITS, conaffinity=_ALL_BITS, condim=3)

    def add_field(self, heights: Array, cell: float) -> None:
        """Lay a height field, [y, x], on the floor. Whatever touches the floor touches it in the same way."""
        floor, self.field = self.model.geom(self._floor), f"{OWN}field"
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        rows, columns = heights.shape
        size = [cell * (columns - 1) / 2, cell * (rows - 1) / 2, heights.max(), 5 * cell]
        self.spec.add_hfield(name=self.field, size=size, nrow=rows, ncol=columns, userdata=heights.ravel())
        shared = ("contype", "conaffinity", "condim", "priority", "friction", "solref", "solimp")
        self.spec.worldbody.add_geom(
            name=self.field,
            type=mujoco.mjtGeom.mjGEOM_HFIELD,
            hfieldname=self.field,
            pos=[0, 0, data.geom_xpos[floor.id, 2] + 0.01 * cell],  # so that a foot touches only one of them
            **{name: getattr(floor, name).squeeze().tolist() for name in shared},
        )
        for pair in [each for each in self.spec.pairs if self._floor in (each.geomname1, each.geomname2)]:
            other = pair.geomname2 if pair.geomname1 == self._floor else pair.geomname1
            alike = {name: getattr(pair, name) for name in ("condim", "friction", "solref", "solimp")}
            self.spec.add_pair(geomname1=other, geomname2=self.field, **alike)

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
        if self.field:
            field = spec.geom(self.field)
            field.material, field.group, field.rgba = f"{OWN}floor", 0, [1, 1, 1, 1]
        for each in (*spec.cameras, *spec.lights):
            spec.delete(each)
        trunk = next(body for body in spec.worldbody.bodies if body.joints)
        has_skin = any(geom.group < 3 for geom in trunk.find_all("geom"))
        if not has_skin:  # MuJoCo hides the higher groups
            _draw_links(trunk, 0.012 * float(np.linalg.norm(camera)))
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
        if not has_skin:
            model.geom_group[model.body_rootid[model.geom_bodyid] == self.trunk] = 0
        return model
