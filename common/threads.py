"""A setting of OpenMP, which runs PyTorch's threads."""

import os


def wait_briefly() -> None:
    """Have a thread that waits for another give up its core soon. It must precede the import of torch.

    By default it spins for milliseconds. On a busy machine, it then holds the core that the other one needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
