"""Runs `fit` commands side by side, each on its own cores or GPU."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

import rollforge


@dataclass(frozen=True)
class Job:
    name: str
    arguments: tuple[str, ...]
    log: Path


@dataclass(frozen=True)
class Slot:
    cores: tuple[int, ...]
    gpus: tuple[str, ...]


def make_slots(jobs: int | None, gpus: int, devices_per_job: int) -> list[Slot]:
    """Share the machine out. By default a job gets one GPU per device, or without GPUs one core."""
    cores = (
        sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    count = jobs or max(1, (gpus or len(cores)) // devices_per_job)
    share = max(1, len(cores) // count)
    return [
        Slot(
            tuple(cores[(index * share + i) % len(cores)] for i in range(share)),
            tuple(visible[(index * devices_per_job + i) % gpus] for i in range(min(gpus, devices_per_job))),
        )
        for index in range(count)
    ]


def _start(job: Job, slot: Slot) -> subprocess.Popen[bytes]:
    command = [sys.executable, str(Path(rollforge.__file__).with_name("train.py")), "fit", *job.arguments]
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ",".join(slot.gpus)} if slot.gpus else {})
    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("ab") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
    with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity
        psutil.Process(process.pid).cpu_affinity(list(slot.cores))
    return process


class JobPool:
    """On SIGINT or SIGTERM it starts no more jobs, and has the running ones save and stop."""

    def __init__(self, slots: list[Slot]) -> None:
        self._slots = slots
        self._running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
        self.signal = 0

    def _stop(self, number: int, *_: object) -> None:
        self.signal = number
        for _job, process in self._running.values():
            process.terminate()

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, int | None]]:
        """Yield each job as it starts, with None, and as it ends, with its exit status."""
        waiting = list(jobs)
        handlers = {number: signal.signal(number, self._stop) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            while self._running or (waiting and not self.signal):
                for index, slot in enumerate(self._slots):
                    if index in self._running and self._running[index][1].poll() is not None:
                        job, process = self._running.pop(index)
                        yield job, process.returncode
                    if index not in self._running and waiting and not self.signal:
                        job = waiting.pop(0)
                        self._running[index] = job, _start(job, slot)
                        yield job, None
                time.sleep(0.1)
        finally:
            self._stop(self.signal)
            for number, handler in handlers.items():
                signal.signal(number, handler)
