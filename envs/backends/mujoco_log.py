"""MuJoCo's warnings."""

import contextlib
import logging
from collections.abc import Iterator

import mujoco

_log = logging.getLogger("rollforge")


@contextlib.contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Keep warnings, such as those of deprecated attributes, out of a log file in the user's folder."""
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(_log.debug)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
