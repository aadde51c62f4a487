"""Runs jobs on a SLURM cluster, through submitit."""

import contextlib
import hashlib
import io
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rollforge.common.errors import RollforgeError, log, require, require_extra
from rollforge.training.config.config import Config
from rollforge.training.config.parser import Setting
from rollforge.training.config.stored import changed_settings
from rollforge.training.experiments.jobs.launcher import (
    Checked,
    Event,
    Hardware,
    Job,
    ending,
    on_stop_signals,
)
from rollforge.training.experiments.jobs.slurm_settings import SlurmSettings
from rollforge.training.own_code import OwnCode

_CUT_SHORT = ("PREEMPTED", "TIMEOUT", "NODE_FAIL")
"""The job is over without having been requeued, and can go on from its last checkpoint."""
_ENDED = (*_CUT_SHORT, "COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE")
_USUAL_WAITS = ("None", "Priority", "Resources", "BeginTime")
_WORKERS = 4
_SLOWEST_POLL_SECONDS = 15


class Entry(NamedTuple):
    """A job, as `squeue` shows it."""

    id: str
    state: str
    status: int = 0
    restarts: int = 0
    reason: str = "None"
    name: str = ""


def read_queue() -> dict[str, Entry]:
    """Return the user's jobs by id. `squeue` keeps one for some minutes after it ends.

    submitit would ask `sacct`, which needs an accounting database.
    """
    columns = ",".join(f"{x}:|" for x in ("JobID", "State", "exit_code", "RestartCnt", "Reason", "Name"))
    command = ["squeue", "--me", "--all", "--noheader", "--states=all", f"--Format={columns}"]
    environment = {name: x for name, x in os.environ.items() if not name.startswith("SQUEUE_")}  # filters
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    require(not result.returncode, f"SLURM does not answer: {' '.join(result.stderr.split())}")
    rows = ([cell.strip() for cell in line.split("|")] for line in result.stdout.splitlines())
    return {
        row[0]: Entry(row[0], row[1], _exit_status(row[2]), int(row[3]), *row[4:6])
        for row in rows
        if len(row) > 5 and row[5].startswith("rollforge-")
    }


def _exit_status(text: str) -> int:
    """Read a wait status, which newer versions show as STATUS:SIGNAL."""
    status, colon, number = text.partition(":")
    code, signalled = (int(status), int(number)) if colon else (int(status) >> 8 & 255, int(status) & 127)
    return 128 + signalled if signalled else code


def name_of(job: Job) -> str:
    """The name is all that finds a job again, so no record can be lost between submitting and noting it."""
    return f"rollforge-{hashlib.sha256(os.fsencode(job.log.resolve())).hexdigest()[:12]}"


@contextlib.contextmanager
def _outside_any_job() -> Iterator[None]:
    """Keep the allocation that this command may run in from shaping the jobs that it submits."""
    names = [
        x for x in os.environ if x.startswith("SLURM_") and not x.startswith(("SLURM_CONF", "SLURM_JWT"))
    ]
    hidden = {name: os.environ.pop(name) for name in names} if "SLURM_JOB_ID" in names else {}
    try:
        yield
    finally:
        os.environ.update(hidden)


class SlurmLauncher:
    """A `Launcher`. Its jobs outlive it, and another that is given the same jobs finds them.

    Args:
        settings: What each job asks for.
        folder: Gets submitit's scripts and SLURM's own logs.
        jobs: The most that are in the queue at a time. None submits all.
    """

    def __init__(self, settings: SlurmSettings, folder: Path, jobs: int | None = None) -> None:
        require_extra("slurm", "submitit", "--launcher slurm")
        for tool in ("sbatch", "squeue", "srun"):
            require(shutil.which(tool), f"--launcher slurm needs {tool}: run this on a cluster's login node")
        path = str(folder.absolute())
        require(
            path.isprintable() and not {*"%\\"} & {*path},
            f"SLURM cannot write logs under {path!r}: choose a --run.dir without % or \\",
        )
        self._settings = settings
        self._folder = folder
        self._jobs = jobs
        # Read before any run is checked, or a job that ends in between would be submitted again.
        self._earlier = {each.name: each for each in read_queue().values() if each.state not in _ENDED}
        self._active: dict[Job, Entry] = {}
        self._resubmitted: Counter[Job] = Counter()
        self._unsubmitted = 0
        self.signal = 0

    def defaults(self) -> list[Setting]:
        gpus, nodes = self._settings.gpus, self._settings.nodes
        on_gpus: list[Setting] = [("trainer.accelerator", "cuda"), ("trainer.devices", str(gpus))]
        return [*(on_gpus if gpus else []), *([("trainer.num_nodes", str(nodes))] if nodes else [])]

    def check(self, config: Config) -> Checked:
        """A login node has neither the job's devices nor its memory, so only the settings are checked."""
        with config.active():
            parts = config.build()
        stored = {name: x for name, x in config.stored.items() if config.has_policy or name != "trainer"}
        changes = list(changed_settings(stored, config.resolved))
        finished = not changes and Path(config.run.dir or "", "summary.json").exists()
        edits = OwnCode(config, parts).edited if finished and not config.run.same_task else []
        return Checked(self._hardware(config), changes, finished, edits)

    def _hardware(self, config: Config) -> Hardware:
        trainer, gpus = config.resolved["trainer"], self._settings.gpus
        devices = len(trainer["devices"]) if isinstance(trainer["devices"], list) else str(trainer["devices"])
        count = (gpus or 1) if devices in ("auto", "-1") else int(devices) if str(devices).isdecimal() else 0
        require(count, f"under SLURM, trainer.devices must be a count, but is {trainer['devices']}")
        return Hardware(trainer["num_nodes"], count, trainer["accelerator"] in ("cuda", "gpu"))

    def workers(self, hardware: Hardware) -> int:
        return self._jobs or _WORKERS

    def finds(self, job: Job) -> bool:
        return name_of(job) in self._earlier

    def _submit(self, job: Job) -> Entry:
        import submitit

        executor = submitit.SlurmExecutor(self._folder)
        executor.update_parameters(job_name=name_of(job), **self._settings.parameters(job.hardware))
        job.log.parent.mkdir(parents=True, exist_ok=True)
        script = Path(__file__).with_name("slurm_task.py")
        task = [sys.executable, "-P", str(script), str(job.log), str(self._settings.requeues), *job.command]
        try:
            # submitit's own process would requeue on a signal at once, before the run has saved.
            with _outside_any_job(), contextlib.redirect_stderr(io.StringIO()):  # its error says it too
                return Entry(executor.submit(os.execv, sys.executable, task).job_id, "PENDING")
        except submitit.core.utils.FailedJobError as error:
            raise RollforgeError(f"SLURM refused {job.name}: {' '.join(str(error).split())}") from error

    def _find(self, jobs: Sequence[Job]) -> Iterator[Event]:
        for job in jobs:
            entry = self._earlier.pop(name_of(job), None)
            if entry and (self._folder / f"{entry.id}_submitted.pkl").exists():
                self._active[job] = entry
                yield Event(job, "found", f"job {entry.id}, {entry.state.lower()}")
            elif entry:  # the command died before submitit had told the job what to do
                subprocess.run(["scancel", entry.id], check=False)

    def _follow(self, job: Job, now: Entry) -> Iterator[Event]:
        before, self._active[job] = self._active[job], now
        if now.state in _CUT_SHORT and self._resubmitted[job] < self._settings.requeues:
            self._resubmitted[job] += 1
            del self._active[job]
            self._active[job] = self._submit(job)
            yield Event(job, "requeued", f"as job {self._active[job].id}, after {now.state}")
        elif now.state in _ENDED:
            del self._active[job]
            yield self._ending(job, now)
        elif now.restarts > before.restarts:
            yield Event(job, "requeued", f"job {now.id}, restart {now.restarts}")
        elif now.state == "RUNNING" != before.state:
            yield Event(job, "started", f"job {now.id}" + f", restart {now.restarts}" * bool(now.restarts))
        elif now.state == "PENDING" and now.reason not in (*_USUAL_WAITS, before.reason):
            yield Event(job, "queued", f"job {now.id} waits for the reason {now.reason}")

    def _ending(self, job: Job, entry: Entry) -> Event:
        if entry.state == "COMPLETED" or (entry.state == "FAILED" and entry.status and job.log.exists()):
            return ending(job, entry.status)
        detail = f"job {entry.id} is {entry.state}; see {self._folder / f'{entry.id}_0_log.out'}"
        return Event(job, "killed" if entry.state in ("FAILED", "OUT_OF_MEMORY") else "stopped", detail)

    def _poll(self) -> list[Event]:
        try:
            queue = read_queue()
        except RollforgeError as error:  # a busy controller is no reason to give up
            if not self.signal:
                log.info(f"{error}. Trying again.")
            return []
        return [
            event
            for job, before in list(self._active.items())
            # What a job that SLURM has forgotten left on the disk shows how it ended.
            for event in self._follow(job, queue.get(before.id, Entry(before.id, "COMPLETED")))
        ]

    def run(self, jobs: Sequence[Job], watch: Callable[[], None] = lambda: None) -> Iterator[Event]:
        with on_stop_signals(lambda number: setattr(self, "signal", number)):
            yield from self._find(jobs)
            waiting, polled = [job for job in jobs if job not in self._active], time.monotonic()
            started = polled
            while (self._active or waiting) and not self.signal:
                if waiting and len(self._active) < (self._jobs or len(jobs)):
                    yield from self._queue(waiting)
                elif time.monotonic() - polled > min(1 + (polled - started) / 30, _SLOWEST_POLL_SECONDS):
                    yield from self._poll()
                    watch()
                    polled = time.monotonic()
                else:
                    time.sleep(0.1)
            self._unsubmitted = len(waiting)

    def _queue(self, waiting: list[Job]) -> Iterator[Event]:
        try:
            self._active[waiting[0]] = entry = self._submit(waiting[0])
        except RollforgeError as error:
            if self.signal:  # Ctrl-C reached sbatch too
                return
            others = f". {len(self._active)} other jobs go on: {self._cancelling()}" * bool(self._active)
            raise RollforgeError(f"{error}{others}") from error
        yield Event(waiting.pop(0), "queued", f"job {entry.id}")

    def _cancelling(self) -> str:
        return f"scancel {' '.join(entry.id for entry in self._active.values())} saves and stops them"

    def farewell(self) -> str:
        lines = [f"  {job.name}: job {each.id}, {each.state.lower()}" for job, each in self._active.items()]
        lines = ["These jobs go on in SLURM:", *lines, f"{self._cancelling()}."] if lines else []
        if self._unsubmitted:
            lines.append(f"{self._unsubmitted} jobs have not been submitted.")
        return "\n".join([*lines, "The same command finds its jobs again, and continues."])
