"""The Shadow Hand's scene, with one object. The model is that of the gymnasium-robotics package."""

import importlib.util
from pathlib import Path

import mujoco

from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.log import quiet_mujoco
from rollforge.envs.tasks.dexterous.objects import ObjectSet


def scene_path() -> Path:
    package = importlib.util.find_spec("gymnasium_robotics")  # only its files are used
    if not (package and package.origin):
        raise EnvError("the hand needs an extra: in the checkout, run pip install '.[hand]'")
    return Path(package.origin).parent / "envs" / "assets" / "hand" / "manipulate_block.xml"


def compile_hand(objects: ObjectSet, index: int, visual: bool = False) -> mujoco.MjModel:
    """Return a model whose last joint is the object's. If `visual`, a ghost that shows the goal follows."""
    name, mesh = objects.names[index], objects.meshes[index]
    with quiet_mujoco():
        scene = mujoco.MjSpec.from_file(str(scene_path()))
        scene.delete(scene.geom("object_hidden"))
        scene.compiler.discardvisual = not visual
        if not visual:
            scene.delete(scene.body("target"))
        if name != "block" or not objects.built_in:  # the scene's own object is that block
            scene.add_mesh(name="object", uservert=mesh.vertices.ravel(), userface=mesh.faces.ravel())
            for geom_name, opacity in (("object", 1.0), ("target", 0.5))[: 1 + visual]:
                geom = scene.geom(geom_name)
                geom.type, geom.meshname = mujoco.mjtGeom.mjGEOM_MESH, "object"
                geom.material, geom.rgba = "", (0.9, 0.4, 0.1, opacity)
        try:
            return scene.compile()
        except ValueError as error:
            cause = " ".join(str(error).split())
            raise EnvError(f"MuJoCo cannot use {name}, of the {objects.origin}: mend it ({cause})") from error
