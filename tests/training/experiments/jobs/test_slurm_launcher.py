"""submitit, with small scripts in place of SLURM's commands. `tests/cluster` has the real ones."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import submitit  # noqa: F401  It closes all log handlers. Within a test, absl's would close pytest's stderr.
from running import ROOT, TINY

from rollforge.training.experiments.jobs.launcher import Job
from rollforge.training.experiments.jobs.slurm import SlurmLauncher, name_of
from rollforge.training.experiments.jobs.slurm_settings import SlurmSettings, minutes

TOOLS = {
    "sbatch": 'cat "$1" >> scripts; echo Submitted batch job $(grep -c "^srun" scripts)',
    "squeue": "cat queue",
    "scancel": "echo $@ >> cancelled",
    "scontrol": "echo $@ >> control",
    "srun": "exit 1",
}


@pytest.fixture(autouse=True)
def tools(tmp_path, monkeypatch):
    Path("bin").mkdir()
    for name, script in TOOLS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    Path("queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr("rollforge.training.experiments.jobs.slurm._SLOWEST_POLL_SECONDS", 0)


def show(job, *states):
    """Have squeue show a job under the ids 1, 2 and so on."""
    lines = (f"{n}|{state}|0|None|{name_of(job)}|\n" for n, state in enumerate(states, start=1))
    Path("queue").write_text("".join(lines))


def launcher():
    return SlurmLauncher(SlurmSettings(), Path("slurm"))


def test_gpu_jobs_are_submitted_from_a_node_without_one(refusal):
    flags = "--slurm.gpus 4 --slurm.nodes 2 --slurm.cpus 3 --slurm.time 1-2 --slurm.partition long"
    others = "--slurm.options mem=8G exclusive"
    message = refusal("sweep --config ppo/hopper --seeds 1 --launcher slurm", flags, others, writes=True)
    assert "1 of 1 jobs failed" in message  # it left the queue with no result
    wanted = "gpus-per-node=4 nodes=2 ntasks-per-node=4 cpus-per-task=3 time=1560 partition=long mem=8G"
    lines = {f"#SBATCH --{each}" for each in f"{wanted} exclusive requeue signal=USR2@120".split()}
    assert lines <= set(Path("scripts").read_text().splitlines())
    assert b"--trainer.accelerator=cuda" in next(Path().rglob("1_submitted.pkl")).read_bytes()


def test_ctrl_c_names_the_jobs_and_another_launcher_finds_them():
    job, first = Job("a", ("fit",), Path("a.log")), launcher()
    assert [event.kind for event in first.run([job])] == ["queued", "done"]
    show(job, "RUNNING|0")
    second = launcher()
    events = second.run([job], lambda: signal.raise_signal(signal.SIGINT))
    assert [str(event) for event in events] == ["found    a: job 1, running"]
    assert "a: job 1, running\nscancel 1 " in second.farewell()
    assert Path("scripts").read_text().count("\nsrun") == 1


def test_a_job_that_was_never_told_what_to_do_is_replaced():
    job = Job("a", ("fit",), Path("a.log"))
    show(job, "PENDING|0")
    assert next(launcher().run([job])).kind == "queued"
    assert Path("cancelled").read_text() == "1\n"


@pytest.mark.parametrize(
    ("states", "kinds"),
    [
        (["FAILED|256"], ["failed"]),
        (["FAILED|1:0"], ["failed"]),
        ([f"FAILED|{137 << 8}"], ["killed"]),
        (["OUT_OF_MEMORY|0"], ["killed"]),
        (["CANCELLED|15"], ["stopped"]),
        (["PREEMPTED|0", "TIMEOUT|0", "COMPLETED|0"], ["requeued", "requeued", "done"]),
    ],
)
def test_how_a_job_ends(states, kinds):
    job = Job("a", ("fit",), Path("a.log"))
    job.log.touch()
    show(job, *states)
    assert [event.kind for event in launcher().run([job])] == ["queued", *kinds]


@pytest.mark.parametrize(
    ("state", "restarts", "status", "requeues"),
    [("RUNNING", 0, 0, True), ("COMPLETING", 0, 0, False), ("RUNNING", 3, 1, False)],
)
def test_a_warned_task_requeues_only_after_the_save(state, restarts, status, requeues):
    Path("queue").write_text(state)
    saving = "trap 'sleep 0.1; echo saved >> control; exit 143' TERM; "
    saving += "kill -USR2 $$ $PPID; while :; do sleep 0.05; done"
    task = [sys.executable, ROOT / "training/experiments/jobs/slurm_task.py", "log", "3", "sh", "-c", saving]
    variables = {"SLURM_JOB_ID": "7", "SLURM_RESTART_COUNT": str(restarts)}
    assert subprocess.run(task, env=os.environ | variables, timeout=60).returncode == status
    assert Path("control").read_text() == "saved\n" + "requeue 7\n" * requeues


def test_times_are_read_as_sbatch_reads_them():
    times = {"90": 90, "1:30": 2, "2:00:00": 120, "1-2": 1560, "1-0:30": 1470, "1-00:00:01": 1441}
    assert {text: minutes(text) for text in times} == times


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--slurm.time 5", "needs --launcher slurm"),
        ("--launcher slurm --slurm.time 2h", "H:M:S"),
        ("--launcher slurm --slurm.gpu 1", "--slurm.gpus"),
        ("--launcher slurm --slurm.options job_name=x", "the launcher sets it"),
        ("--launcher slurm --run.dir 5%j", "without %"),
        ("--launcher slurm --model.gamma 7", "gamma must be"),
    ],
)
def test_a_refusal(refusal, flags, message):
    assert message in refusal("sweep", TINY["ppo"], flags)


def test_what_is_missing_is_named(monkeypatch, refusal):
    sweep = "sweep --config ppo/cartpole --launcher slurm"
    Path("bin/sbatch").write_text("#!/bin/sh\necho Invalid account >&2; exit 1")
    assert "SLURM refused seed1: Invalid account" in refusal(sweep, writes=True)
    Path("bin/squeue").write_text("#!/bin/sh\necho Unable to contact slurm controller >&2; exit 1")
    assert "SLURM does not answer: Unable" in refusal(sweep)
    monkeypatch.setenv("PATH", "")
    assert "needs sbatch" in refusal(sweep)
    monkeypatch.setitem(sys.modules, "submitit", None)
    assert "pip install '.[slurm]'" in refusal(sweep)
