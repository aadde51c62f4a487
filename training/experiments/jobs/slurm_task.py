"""One task of a SLURM job: runs a command, has it save when SLURM says so, and requeues the job.

    python slurm_task.py LOG MOST_REQUEUES COMMAND...

It is a script that imports nothing of ours, so it hears signals from the job's first second.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

WARNINGS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
"""SLURM sends the first on pre-emption and cancelling. submitit asks for another before the time limit."""


def _ignore_time_warnings() -> None:
    """SLURM signals each of a task's processes, and these would kill the command's env workers."""
    for number in WARNINGS[1:]:
        signal.signal(number, signal.SIG_IGN)


def _run(command: list[str], log: Path) -> tuple[int, bool]:
    """Return the command's exit status, and whether it was told to stop."""
    received: list[int] = []
    for number in WARNINGS:
        signal.signal(number, lambda each, _: received.append(each))
    with log.open("ab") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, preexec_fn=_ignore_time_warnings)
    while True:
        try:
            return process.wait(0.2), bool(received)
        except subprocess.TimeoutExpired:
            if received:
                process.terminate()
                return process.wait(), True


def _requeue(most: int) -> bool:
    """Requeue the job, unless SLURM has requeued or cancelled it already. Return whether all is well."""
    job = os.environ["SLURM_JOB_ID"]
    state = subprocess.run(["squeue", "-h", "-j", job, "-o", "%T"], capture_output=True, text=True).stdout
    if state.strip() != "RUNNING":
        return True
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= most:
        return False
    return subprocess.run(["scontrol", "requeue", job]).returncode == 0


def main(log: Path, most_requeues: int, command: list[str]) -> int:
    status, stopped = _run(command, log)
    if not stopped or status == 0:
        return 128 - status if status < 0 else status
    # Another task that ended with an error would have srun kill the first one in the middle of its save.
    if os.environ.get("SLURM_PROCID", "0") != "0" or _requeue(most_requeues):
        return 0
    with log.open("a") as file:
        print("error: the job had to stop, and was not requeued: see --slurm.requeues", file=file)
    return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
