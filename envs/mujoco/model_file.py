"""Reading a user's MJCF or URDF file."""

import warnings
from pathlib import Path
from typing import Any

import mujoco

from rollforge.common.io.files import read_text
from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.log import quiet_mujoco

MEGABYTES = 50
_IN_PACKAGE = "package://"


def compiled(spec: Any, path: Path) -> Any:
    try:
        with quiet_mujoco(), warnings.catch_warnings(action="ignore"):
            return spec.compile()
    except ValueError as error:
        raise _refusal(path, error) from error


def read_spec(path: Path) -> Any:
    """Return a file's MjSpec. Its includes and meshes are found as MuJoCo or ROS finds them."""
    path = path.expanduser()
    # MuJoCo reads only UTF-8, and only from a name that ends in .xml. It looks among `include` first.
    text, name = read_text(path, MEGABYTES), str(path.absolute().with_suffix(".xml"))
    try:
        with quiet_mujoco():
            spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
    except ValueError as error:
        raise _refusal(path, error) from error
    for mesh in spec.meshes:
        if mesh.file.startswith(_IN_PACKAGE):
            mesh.file = _find_in_package(mesh.file.removeprefix(_IN_PACKAGE), path.absolute())
    return spec


def _find_in_package(name: str, model: Path) -> str:
    """A ROS package is one of the folders above its model, perhaps by another name."""
    places = (folder / each for folder in model.parents for each in (name, name.partition("/")[2]))
    return str(next((place for place in places if place.is_file()), name))


def _refusal(path: Path, error: Exception) -> EnvError:
    return EnvError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}")
