"""MuJoCo's warnings and timers."""

import contextlib
import ctypes
import logging
from collections.abc import Iterator

import mujoco

_log = logging.getLogger("rollforge")
_clock = ctypes.c_void_p()
"""MuJoCo's `mjcb_time`. Python's `set_mjcb_time` can replace that clock, but cannot remove it."""
# Both names are private, and Windows does not look for a symbol in the libraries that this one loads.
with contextlib.suppress(AttributeError, OSError, ValueError):
    _clock = ctypes.c_void_p.in_dll(ctypes.CDLL(mujoco._callbacks.__file__), "mjcb_time")


@contextlib.contextmanager
def quiet_mujoco() -> Iterator[None]:
    """Keep warnings out of a log file in the user's folder, and stop MuJoCo from timing its own stages.

    Reading the clock for those timers takes a quarter of a small model's step.
    """
    previous, clock = mujoco.get_mju_user_warning(), _clock.value
    mujoco.set_mju_user_warning(_log.debug)
    _clock.value = None
    try:
        yield
    finally:
        _clock.value = clock
        mujoco.set_mju_user_warning(previous)
