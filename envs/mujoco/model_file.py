"""Reading a user's MJCF or URDF file."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco

from rollforge.common.errors import require
from rollforge.common.io.files import read_text
from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.contacts import add_contact_sensors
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


def model_of(source: Any, contacts: Sequence[tuple[str, str]]) -> Any:
    """Return the MjModel of a file, an MjSpec or an MjModel, with a sensor for each pair of `contacts`."""
    if isinstance(source, mujoco.MjModel):
        require(not contacts, "contacts adds sensors to the model: give it as a file or an MjSpec")
        return source
    is_spec = isinstance(source, mujoco.MjSpec)
    path = Path(source.modelname if is_spec else source)
    spec = source.copy() if is_spec else read_spec(path)
    add_contact_sensors(spec, contacts)
    return compiled(spec, path)


def _find_in_package(name: str, model: Path) -> str:
    """A ROS package is one of the folders above its model, perhaps by another name."""
    places = (folder / each for folder in model.parents for each in (name, name.partition("/")[2]))
    return str(next((place for place in places if place.is_file()), name))


def _refusal(path: Path, error: Exception) -> EnvError:
    return EnvError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}")
