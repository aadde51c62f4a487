"""Drawing envs without a display."""

import functools
import os
import subprocess
import sys
from typing import Any

from rollforge.envs.base import EnvError

_TRIAL = (
    "import mujoco; c = mujoco.GLContext(8, 8); c.make_current(); "
    "mujoco.MjrContext(mujoco.MjModel.from_xml_string('<mujoco/>'), 100)"
)


@functools.cache
def _works(backend: str) -> bool:
    """Try it in another process, since a missing library can abort the one that asks for it."""
    environment = os.environ | {"MUJOCO_GL": backend}
    return not subprocess.run([sys.executable, "-c", _TRIAL], env=environment, capture_output=True).returncode


def choose_opengl() -> None:
    """Set `MUJOCO_GL` to a back end that works, or say what to install."""
    usual = ["egl", "osmesa", "glfw"] if sys.platform == "linux" else ["glfw"]
    backends = [os.environ["MUJOCO_GL"]] if os.environ.get("MUJOCO_GL") else usual
    for backend in backends:
        if _works(backend):
            os.environ["MUJOCO_GL"] = backend
            return
    raise EnvError(
        f"MuJoCo cannot draw with {' or '.join(backends)}. On Debian or Ubuntu, install libosmesa6, "
        "or libegl1, libegl-mesa0 and libgl1-mesa-dri"
    )


def follow_the_robot(env: Any) -> None:
    """Use the model's tracking camera unless another was chosen. Gymnasium's default stays behind."""
    names = [env.model.camera(index).name for index in range(env.model.ncam)]
    chosen = [getattr(env, setting, None) for setting in ("camera_name", "camera_id")]
    if "track" in names and chosen == [None, None]:
        env.mujoco_renderer.camera_id = names.index("track")


def silence_pygame() -> None:
    """Keep it from searching aloud for a screen and speakers where there are none."""
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
