"""The signals on which a run saves and stops."""

import os
import signal
import stat
import threading
from pathlib import Path
from types import FrameType
from typing import Any

from rollforge.common.errors import Aborted

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1") if hasattr(signal, name)
]
"""SIGHUP comes when a terminal closes. SLURM jobs often get SIGUSR1 shortly before their time is up."""
_HANG_UP = getattr(signal, "SIGHUP", None)


def _leave_terminal() -> None:
    """Writing to a terminal that has closed is an error, which would end the run before its save."""
    with Path(os.devnull).open("wb") as nowhere:
        for descriptor in (1, 2):
            if stat.S_ISCHR(os.fstat(descriptor).st_mode):
                os.dup2(nowhere.fileno(), descriptor)


class StopSignals:
    """Notes a stop signal in `received`, between `listen` and `close`. Only the main thread can listen."""

    def __init__(self) -> None:
        self.received = 0
        self._earlier_handlers: dict[int, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number in STOP_SIGNALS:
            under_nohup = number == _HANG_UP and signal.getsignal(number) is signal.SIG_IGN
            if not under_nohup:
                self._earlier_handlers[number] = signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise Aborted(128 + number)  # a second Ctrl-C does not wait
        if number == _HANG_UP:
            _leave_terminal()
        self.received = number

    def close(self) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())
