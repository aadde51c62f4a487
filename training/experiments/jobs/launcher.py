"""What a job is, and the contract of whatever runs jobs."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import rollforge
from rollforge.training.config.config import Config
from rollforge.training.config.live import ABSENT
from rollforge.training.config.parser import Setting


class Hardware(NamedTuple):
    nodes: int = 1
    devices: int = 1
    """Ranks on each node."""
    on_gpu: bool = False


class Checked(NamedTuple):
    """What is known of a run before it starts."""

    hardware: Hardware
    changes: list[str]
    """The settings that differ from those in its checkpoint."""
    finished: bool
    edits: list[str]
    """If it has finished, what has changed in its task or in the user's code since."""


@dataclass(frozen=True)
class Job:
    """One of our commands, which continues its work if it is started again."""

    name: str
    arguments: tuple[str, ...]
    log: Path
    hardware: Hardware = field(default_factory=Hardware)

    @property
    def command(self) -> list[str]:
        return [sys.executable, str(Path(rollforge.__file__).with_name("train.py")), *self.arguments]


class Event(NamedTuple):
    """News of a job. Its last is `done`, `failed` with an error, `killed` without the chance to report
    one, or `stopped` on purpose.
    """

    job: Job
    kind: Literal["queued", "found", "started", "requeued", "done", "failed", "killed", "stopped"]
    detail: str = ""

    @property
    def has_ended(self) -> bool:
        return self.kind in ("done", "failed", "killed", "stopped")

    def cause(self) -> str:
        """Return why the job did not finish."""
        log = self.job.log
        lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
        return f"{lines[-1]} ({self.detail}; see {log})" if lines and self.kind == "failed" else self.detail

    def __str__(self) -> str:
        detail = self.cause() if self.has_ended else self.detail
        return f"{self.kind:<8} {self.job.name}" + f": {detail}" * bool(detail)


def ending(job: Job, status: int) -> Event:
    """Return what an exit status means. That of a signal is its negative, or 128 more."""
    number = -status if status < 0 else max(0, status - 128)
    if number in (signal.SIGINT, signal.SIGTERM):
        return Event(job, "stopped", f"by {signal.Signals(number).name}")
    if 0 < number < signal.NSIG:
        return Event(job, "killed", f"by signal {number}; see {job.log}")
    return Event(job, "failed" if status else "done", f"exit status {status}")


class Launcher(Protocol):
    signal: int
    """The signal that ended `run` early, or 0."""

    def defaults(self) -> list[Setting]:
        """Return the settings that follow from the launcher's own. They win over config files only."""

    def check(self, config: Config) -> Checked:
        """Refuse a run that would fail, as far as that can be known here. Nothing is written."""

    def workers(self, hardware: Hardware) -> int:
        """Return among how many jobs to share work that any number could do."""

    def finds(self, job: Job) -> bool:
        """Whether an earlier command has left this job behind, so that `run` would only follow it."""

    def run(self, jobs: Sequence[Job], watch: Callable[[], None] = ...) -> Iterator[Event]:
        """Run jobs to their ends, or until SIGINT or SIGTERM. `watch` is called now and then."""

    def farewell(self) -> str:
        """Say what has become of the jobs, after a signal."""


def as_flags(settings: Iterable[Setting]) -> list[str]:
    return [f"--{name}" if value is ABSENT else f"--{name}={value}" for name, value in settings]


@contextlib.contextmanager
def on_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    before = {
        number: signal.signal(number, lambda received, _: handler(received))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, each in before.items():
            signal.signal(number, each)
