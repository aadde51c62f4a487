"""Runs jobs on this machine, each on its own cores or GPU."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import psutil
import torch

from rollforge.training.config.config import Config
from rollforge.training.config.parser import Setting
from rollforge.training.experiments.jobs.launcher import (
    Checked,
    Event,
    Hardware,
    Job,
    ending,
    on_stop_signals,
)
from rollforge.training.run import Run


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
    environment = os.environ | ({"CUDA_VISIBLE_DEVICES": ",".join(slot.gpus)} if slot.gpus else {})
    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("ab") as log:
        process = subprocess.Popen(
            job.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        )
    with contextlib.suppress(AttributeError, psutil.Error):  # macOS has no affinity
        psutil.Process(process.pid).cpu_affinity(list(slot.cores))
    return process


class LocalLauncher:
    """A `Launcher`. On SIGINT or SIGTERM it starts no more jobs, and has the running ones save and stop.

    Args:
        jobs: How many run at a time. None shares the whole machine out.
    """

    def __init__(self, jobs: int | None = None) -> None:
        self._jobs = jobs
        self._running: dict[int, tuple[Job, subprocess.Popen[bytes]]] = {}
        self.signal = 0

    def defaults(self) -> list[Setting]:
        return []

    def check(self, config: Config) -> Checked:
        run = Run(config)
        trainer = run.trainer
        on_gpu = trainer.strategy.root_device.type == "cuda"
        hardware, finished = Hardware(trainer.num_nodes, trainer.num_devices, on_gpu), run.finished
        return Checked(hardware, run.changes, finished, run.edits if finished else [])

    def _slots(self, needs: Sequence[Hardware]) -> list[Slot]:
        gpus = torch.cuda.device_count() if any(each.on_gpu for each in needs) else 0
        return make_slots(self._jobs, gpus, max((each.devices for each in needs), default=1))

    def workers(self, hardware: Hardware) -> int:
        return len(self._slots([hardware]))

    def finds(self, job: Job) -> bool:
        return False

    def _stop(self, number: int) -> None:
        self.signal = number
        if sys.platform == "win32" and number == signal.SIGINT:
            return  # the console has sent it to every job, and `terminate` would kill them unsaved there
        for _job, process in self._running.values():
            process.terminate()

    def run(self, jobs: Sequence[Job], watch: Callable[[], None] = lambda: None) -> Iterator[Event]:
        waiting, slots = list(jobs), self._slots([job.hardware for job in jobs])
        with on_stop_signals(self._stop), contextlib.ExitStack() as stack:
            stack.callback(lambda: self._stop(self.signal))
            while self._running or (waiting and not self.signal):
                for index, slot in enumerate(slots):
                    if index in self._running and self._running[index][1].poll() is not None:
                        job, process = self._running.pop(index)
                        if not (self.signal and process.returncode):
                            yield ending(job, process.returncode)
                    if index not in self._running and waiting and not self.signal:
                        job = waiting.pop(0)
                        self._running[index] = job, _start(job, slot)
                        yield Event(job, "started")
                watch()
                time.sleep(0.1)

    def farewell(self) -> str:
        return "Stopped, and saved. The same command continues."
