"""How much memory this process may take, and the estimate that is held against that."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from rollforge.common.errors import RollforgeError

Needs = Mapping[str, int]
"""Bytes, by the settings that they grow with, such as `data.capacity`."""

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class Limit(NamedTuple):
    left: int
    """The bytes that one process may still take."""
    source: str


def _cgroup_limits() -> Iterator[int]:
    """Yield the limit of this process's cgroup and of each one above it, in versions 2 and 1."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, name = (
                (_CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (_CGROUPS, "memory.max")
            )
            for group in (Path(own), *Path(own).parents):
                with contextlib.suppress(OSError, ValueError):  # no such file, or the word `max`
                    yield int((root / group.relative_to("/") / name).read_text())


def _slurm_limits() -> Iterator[int]:
    """Yield what a SLURM job has asked for on this node, which a cluster may enforce without cgroups."""
    node, cpu, cpus = (
        os.environ.get(f"SLURM_{x}", "") for x in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    for megabytes, count in ((node, "1"), (cpu, cpus)):
        if megabytes.isdecimal() and count.isdecimal() and int(megabytes):  # 0 is the whole node
            yield int(megabytes) * int(count) * 2**20


def tightest_limit(processes: int = 1) -> Limit:
    """Return what binds first, when so many processes like this one share the machine."""
    process = psutil.Process()
    used = process.memory_info()
    limits = [Limit(psutil.virtual_memory().available // processes, "on this machine")]
    granted = (*_cgroup_limits(), *_slurm_limits())
    limits += [Limit(each // processes - used.rss, "in this job or container") for each in granted]
    if hasattr(psutil, "RLIMIT_AS"):
        for kind, taken, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            if (size := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(Limit(size - taken, f"under ulimit {flag}"))
    return min(limits)


def available_memory() -> int:
    return tightest_limit().left


def _gigabytes(size: int) -> str:
    return f"{max(0, size) / 10**9:,.1f} GB"


class MemoryEstimate:
    """What one rank is sure to need. Each addition is held against the rank's share of the limit."""

    def __init__(self, ranks_on_this_machine: int = 1) -> None:
        self._ranks = ranks_on_this_machine
        self._limit = tightest_limit(ranks_on_this_machine)
        self.needs: Counter[str] = Counter()

    def add(self, needs: Needs) -> None:
        self.needs.update(needs)
        if self.needs.total() > max(0, self._limit.left):
            ((setting, most),) = self.needs.most_common(1)
            each = f" on each of {self._ranks} ranks" if self._ranks > 1 else ""
            raise RollforgeError(
                f"this run needs at least {_gigabytes(self.needs.total())}{each}, but {self._limit.source} "
                f"only {_gigabytes(self._limit.left)} of memory is free: lower {setting} ({_gigabytes(most)})"
            )
