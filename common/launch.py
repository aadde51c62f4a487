"""What a process can know of its rank before there is a process group."""

import os

_is_first: bool | None = None


def is_first_process() -> bool:
    """Whether this process is rank 0 of its run. Until a run settles that, the launchers' variables say."""
    if _is_first is not None:
        return _is_first
    return all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )


def settle_rank(rank: int) -> None:
    """A run on one device is its own rank 0, whichever of a job's tasks started it."""
    global _is_first
    _is_first = rank == 0
