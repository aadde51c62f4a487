"""A failure on one rank, made known to all, so that they can still save together."""

import contextlib
from collections.abc import Iterator

from rollforge.common import ranks
from rollforge.common.errors import RollforgeError


class SharedFailure(RollforgeError):
    """Every rank raises this at the same point of the run."""


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Raise on every rank if the block raises a `RollforgeError` on any. The block may wait for no rank."""
    message = ""
    try:
        yield
    except RollforgeError as error:
        if ranks.world_size() == 1:
            raise
        message = f"on rank {ranks.rank()}, {error}"
    if messages := [each for each in ranks.gather(message) if each]:
        raise SharedFailure(messages[0])
