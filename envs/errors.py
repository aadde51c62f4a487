"""What goes wrong in a user's env, told with the env's own frames and none of ours."""

import contextlib
import traceback
from collections.abc import Iterable, Iterator
from types import FrameType

from rollforge.common.errors import Aborted, RollforgeError
from rollforge.envs.base import EnvError

_PLUMBING = (
    *("rollforge.", "gymnasium.core", "gymnasium.wrappers.common", "gymnasium.envs.registration"),
    *(
        "gymnasium.vector.",
        "torchrl.envs.common",
        "torchrl.envs.batched_envs",
        "torchrl._utils",
        "torch.utils.",
    ),
    *("contextlib", "importlib", "_frozen_importlib"),
)
_MAX_FRAMES = 8

CAUGHT = (Exception, SystemExit)
"""An env that calls `sys.exit(0)` must not end a run as if it had succeeded."""


class FieldError(Exception):
    """Something that an env returned cannot be used. The message goes on from "env 3, at its step 7,"."""


def own_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Format the innermost frames that are neither ours nor Gymnasium's plumbing, each on new lines."""
    own = [each for each in frames if not each[0].f_globals.get("__name__", "").startswith(_PLUMBING)]
    lines = traceback.StackSummary.extract(iter(own[-_MAX_FRAMES:])).format()
    return "".join(f"\n{line.rstrip()}" for line in lines)


def blame(error: BaseException, who: str) -> BaseException:
    """Return what to raise for an error that came out of an env. `who` names the env and the moment."""
    frames = own_frames(traceback.walk_tb(error.__traceback__))
    if isinstance(error, FieldError):
        blamed = EnvError(f"{who} {error}")
    elif isinstance(error, RollforgeError | MemoryError | Aborted):
        return error
    elif isinstance(error, SystemExit):
        blamed = EnvError(f"{who} called sys.exit({error.code!r}){frames}")
    else:
        blamed = EnvError(f"{who} raised {type(error).__name__}: {error}{frames}")
    blamed.__cause__ = error
    return blamed


@contextlib.contextmanager
def blaming(who: str) -> Iterator[None]:
    try:
        yield
    except CAUGHT as error:
        raise blame(error, who)  # noqa: B904 (`blame` sets the cause)


def shown(value: object) -> str:
    """Return a value's `repr`, on one short line."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:57]}..."
