"""Drawing envs without a display."""

import copy
import functools
import os
import subprocess
import sys
from typing import Any

import numpy as np

from rollforge.envs.base import Array, EnvError

_SIZE = (480, 360)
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


class Camera:
    """Draws a MuJoCo model through its first camera, or from MuJoCo's default view if it has none."""

    def __init__(self, model: Any) -> None:
        choose_opengl()
        import mujoco
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        model, view = copy.copy(model), {"camera_id": 0 if model.ncam else -1}
        model.vis.global_.offwidth, model.vis.global_.offheight = _SIZE
        self._renderer = MujocoRenderer(model, mujoco.MjData(model), None, *_SIZE, **view)  # type: ignore[arg-type]

    def picture(self, qpos: Array, mocap_pos: Array, mocap_quat: Array) -> Array:
        import mujoco

        data = self._renderer.data
        data.qpos[:], data.mocap_pos[:], data.mocap_quat[:] = qpos, mocap_pos, mocap_quat
        mujoco.mj_forward(self._renderer.model, data)
        return np.asarray(self._renderer.render("rgb_array"))

    def close(self) -> None:
        self._renderer.close()  # type: ignore[no-untyped-call]
