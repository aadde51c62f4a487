"""Settings of the process: the C allocator's and OpenMP's."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of large temporary tensors, and not fetch new pages for each one."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)


def wait_briefly() -> None:
    """Have a thread that waits for another give up its core soon. It must precede the import of torch.

    By default it spins for milliseconds. On a busy machine, it then holds the core that the other one needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
