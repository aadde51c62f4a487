"""Ending a run that has been told to stop while an env hangs."""

import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from types import FrameType

from lightning.pytorch import Callback, LightningModule, Trainer

from rollforge.envs.errors import own_frames
from rollforge.training.stop_signals import STOP_SIGNALS

HANG_SECONDS = 10.0
"""How long one call of an env may take once a stop signal has come."""
_BACK_ENDS = ("rollforge.envs.backends.", "rollforge.envs.mujoco.")
_ENV_CALLS = ("step", "reset", "step_tensors", "reset_tensors", "action_masks", "render")


def _within_env() -> list[tuple[FrameType, int]]:
    """Return the main thread's frames from a back end's innermost call of an env inwards, if it is in one."""
    stack = list(traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0]))
    for depth, (frame, _) in enumerate(stack):
        if frame.f_code.co_name in _ENV_CALLS and frame.f_globals.get("__name__", "").startswith(_BACK_ENDS):
            return stack[depth::-1]
    return []


class HangWatchdog(Callback):
    """A signal takes effect at the iteration's end, which an env that hangs never reaches.

    This listens in a thread, since an env that waits in a C library keeps Python's handlers from running.
    """

    def __init__(self) -> None:
        self._held = contextlib.ExitStack()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if threading.current_thread() is threading.main_thread():
            reader, writer = socket.socketpair()
            writer.setblocking(False)
            self._held.enter_context(writer)
            self._held.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
            threading.Thread(target=_watch, args=(reader,), daemon=True).start()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._held.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._held.close()


def _watch(reader: socket.socket) -> None:
    """Python writes each signal's number to the other end. Once that is closed, the run is over."""
    number, call, since = 0, None, 0.0
    with reader:
        while True:
            with contextlib.suppress(TimeoutError):
                if not (received := reader.recv(1)):
                    return
                if received[0] in STOP_SIGNALS:
                    number = received[0]
                    reader.settimeout(HANG_SECONDS / 20)
            frames = _within_env() if number else []
            if not frames or frames[0][0] is not call:
                call, since = frames[0][0] if frames else None, time.monotonic()
            elif time.monotonic() - since > HANG_SECONDS:
                _abort(number, frames)
                since = time.monotonic()


def _abort(number: int, frames: list[tuple[FrameType, int]]) -> None:
    print(
        f"error: an env still hangs {HANG_SECONDS:g} s after {signal.Signals(number).name}, so the run ends "
        f"without saving. The last checkpoint is intact{own_frames(frames)}",
        file=sys.stderr,
        flush=True,
    )
    if number != signal.SIGINT:
        os._exit(128 + number)
    os.kill(os.getpid(), number)  # as a second Ctrl-C does, which leaves a notebook's kernel alive
