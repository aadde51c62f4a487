"""Reading a user's MJCF file."""

import warnings
from pathlib import Path
from typing import Any

import mujoco

from rollforge.common.io.files import read_text
from rollforge.envs.base import EnvError
from rollforge.envs.mujoco.log import quiet_mujoco

MEGABYTES = 50


def compiled(spec: Any, path: Path) -> Any:
    try:
        with quiet_mujoco(), warnings.catch_warnings(action="ignore"):
            return spec.compile()
    except ValueError as error:
        raise _refusal(path, error) from error


def read_model(path: Path) -> tuple[Any, Any]:
    """Return a file's MjSpec and MjModel. Its includes and meshes are found as MuJoCo finds them."""
    path = path.expanduser()
    # MuJoCo reads only UTF-8, and only from a name that ends in .xml. It looks among `include` first.
    text, name = read_text(path, MEGABYTES), str(path.absolute().with_suffix(".xml"))
    try:
        with quiet_mujoco():
            spec = mujoco.MjSpec.from_file(name, include={name: text.encode()})
    except ValueError as error:
        raise _refusal(path, error) from error
    return spec, compiled(spec, path)


def _refusal(path: Path, error: Exception) -> EnvError:
    return EnvError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}")
