"""Errors that are the user's to mend, and checks that raise them."""

import importlib.util
import logging
import math
from collections.abc import Sequence
from pathlib import Path

log = logging.getLogger("rollforge")
"""Notices for the user. The command line prints them on rank 0."""


class RollforgeError(Exception):
    """The command line prints this message alone, without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """So does a notebook, which would bury it under the frames of libraries."""
        return [f"{type(self).__name__}: {self}"]


class CompileError(Exception):
    """A step cannot be compiled. Its state is as it was."""


class Stopped(BaseException):
    """A signal ended the run, after its state was saved."""

    def __init__(self, number: int, checkpoint: Path) -> None:
        self.number = number
        self.checkpoint = checkpoint


class Aborted(SystemExit):
    """A signal ended the run at once, with nothing saved."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise RollforgeError(message)


def require_positive(**settings: float | Sequence[float] | None) -> None:
    """Each setting, or each entry of it, must be a finite number above 0, or None."""
    for name, value in settings.items():
        if value is not None:
            entries = value if isinstance(value, Sequence) else [value]
            require(all(0 < x < math.inf for x in entries), f"{name} must be above 0, but is {value}")


def require_non_negative(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or 0 <= value < math.inf, f"{name} must be 0 or more, but is {value}")


def require_fraction(**settings: float | None) -> None:
    for name, value in settings.items():
        require(value is None or 0 <= value <= 1, f"{name} must be between 0 and 1, but is {value}")


def require_extra(extra: str, module: str, purpose: str) -> None:
    require(
        importlib.util.find_spec(module),
        f"{purpose} needs {module}, an extra: in the checkout, run pip install '.[{extra}]'",
    )
