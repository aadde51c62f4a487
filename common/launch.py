"""What a process can know of its rank before there is a process group."""

import os


def is_first_process() -> bool:
    """Whether Lightning's launcher, torchrun or SLURM will make this process rank 0."""
    return all(
        os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )
