"""On a real SLURM, which `make test-cluster` starts."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from running import ROOT, TINY, assert_identical, fit, last, learned, metrics, summary, words
from slurm_node import ask, cancel_all, wait_for

from rollforge.results.study import Trials

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif("ROLLFORGE_TEST_SLURM" not in os.environ, reason="run make test-cluster"),
]
TRAIN = [sys.executable, str(ROOT / "train.py")]
HELD = "--trainer.callbacks+ probes.Hold"
PPO = f"{TINY['ppo']} --run.total_steps 512"


@pytest.fixture(autouse=True)
def empty_queue(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support"))
    yield
    cancel_all()


@pytest.fixture
def start():
    """Start a command in the background, with its output in `out`."""
    processes = []

    def begin(*parts):
        with Path("out").open("w") as out:
            processes.append(subprocess.Popen([*TRAIN, *words(*parts)], stdout=out, stderr=out))
        return processes[-1]

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def text(path):
    return Path(path).read_text() if Path(path).exists() else ""


def hold(run):
    """Have `probes.Hold` keep a run in the middle of its training."""
    Path("hold").write_text(run)


def reached_hold():
    """Wait for the held run, and return its job."""
    job = wait_for(lambda: text("held"))
    Path("held").unlink()
    return job


def all_jobs():
    return set(ask("squeue", "-h", "--states=all", "-o", "%i").split())


def batch(options, *parts, srun=""):
    """Run `fit` in a batch script, and return its exit status and output."""
    line = f"{srun} {shlex.join([*TRAIN, 'fit', *words(*parts)])}"
    command = ["sbatch", "--wait", "--output=batch.out", *options.split(), "--wrap", line]
    return subprocess.run(command, timeout=600).returncode, text("batch.out")


def test_a_sweep_outlives_its_command_and_a_requeue_and_equals_a_local_one(tmp_path, start, command):
    sweep, before = f"sweep {PPO} {HELD} --seeds 1 2", all_jobs()
    on_slurm = f"{sweep} --run.dir s --launcher slurm --slurm.partition main --slurm.cpus 2"
    hold("seed1")
    first = start(on_slurm)
    job = reached_hold()
    first.kill()

    second = start(on_slurm)
    wait_for(lambda: "found    seed2" in text("out"))
    second.send_signal(signal.SIGINT)
    assert second.wait() == 130
    assert f"seed1: job {job}, running" in text("out") and f"scancel {job} {int(job) + 1}" in text("out")

    ask("scontrol", "requeue", job)
    assert "2 of 2 jobs are done" in command(on_slurm)
    assert re.search("Stopped by SIGTERM, and saved.*Resuming at env step 192", text("s/seed1.log"), re.S)
    assert "2 already done" in command(on_slurm)
    assert len(all_jobs() - before) == 2

    command(sweep, "--run.dir local --jobs 1")
    for seed in ("seed1", "seed2"):
        assert_identical(learned(tmp_path / "s" / seed), learned(tmp_path / "local" / seed))
        assert metrics(tmp_path / "s" / seed) == metrics(tmp_path / "local" / seed)


def test_a_job_that_runs_out_of_time_and_is_then_pre_empted_resumes_exactly(tmp_path, start):
    hold("seed1 twice")
    sweep = start(f"sweep {PPO} {HELD} --seeds 1 --run.dir s --launcher slurm --slurm.time 0:10:00")
    job = reached_hold()
    ask("scontrol", "update", f"job={job}", "TimeLimit=2")  # so SLURM's warning is due
    wait_for(lambda: "requeued" in text("out"))
    ask("scontrol", "update", f"job={job}", "TimeLimit=10")
    assert reached_hold() == job
    ask("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap", "true")
    assert sweep.wait(300) == 0, text("out")
    assert re.findall(r"Resuming at env step (\d+)", text("s/seed1.log")) == ["192", "256"]
    assert f"job {job}, restart 2" in text("out")
    fit(tmp_path / "alone", PPO)
    assert_identical(learned(tmp_path / "s/seed1"), learned(tmp_path / "alone"))


def test_a_cancelled_job_saves_and_stays_cancelled_and_a_failure_is_named(start, refusal):
    hold("seed1")
    sweep = f"sweep {PPO} {HELD} --seeds 1 --launcher slurm"
    process = start(sweep, "--run.dir s --grid model.learning_rate=1e-3,1e30 --jobs 1")
    ask("scancel", job := reached_hold())
    assert process.wait(300) == 1
    assert f"job {job} is CANCELLED" in text("out") and "training diverged" in text("out")
    assert "Stopped by SIGTERM, and saved" in text("s/model.learning_rate=1e-3/seed1.log")
    assert "nvalid partition" in refusal(sweep, "--run.dir t --slurm.partition none", writes=True)


def test_two_workers_share_a_search_through_a_dead_command_and_a_requeue(tmp_path, start, command):
    hold("001/seed1")
    line = f"search {PPO} {HELD} --space model.learning_rate=log:1e-4:1e-2 --trials 4 --seeds 1"
    line += " --fresh_seeds 9 --run.dir s --launcher slurm --jobs 2"
    search = start(line)
    job = reached_hold()
    wait_for(lambda: all("== Trial" in text(f"s/workers/worker{n}.log") for n in (0, 1)))
    search.kill()
    search = start(line)
    wait_for(lambda: f"job {job}, running" in text("out"))
    ask("scontrol", "requeue", job)
    assert search.wait(600) == 0, text("out")
    assert len(Trials.read(tmp_path / "s").having("complete")) == 4
    assert "Resuming at env step 192" in "".join(map(text, Path("s/workers").iterdir()))
    assert len(list(Path("s/fresh").rglob("summary.json"))) == 2
    assert "queued" not in command(line)


def test_trex_does_its_stages_once_and_trains_on_two_ranks_through_a_requeue(tmp_path, start):
    hold("seed1")
    flags = f"{TINY['trex']} {HELD} --run.total_steps 512 --trainer.devices 2"
    sweep = start(f"sweep {flags} --seeds 1 --run.dir s --launcher slurm --slurm.nodes 1")
    job = reached_hold()
    assert ask("squeue", "-h", "-j", job, "-O", "NumTasks") == "2"
    ask("scancel", "--signal=USR2", job)  # the warning before the time limit
    assert sweep.wait(600) == 0, text("out")
    log = text("s/seed1.log")
    assert log.count("== Stage: reward") == 1 and "Resuming at env step 256" in log
    assert summary(tmp_path / "s/seed1")["ranks"] == 2


def test_the_recipe_of_the_docs_runs_as_written(tmp_path):
    page = (ROOT / "docs/clusters.md").read_text()
    Path("job.sh").write_text(re.search(r"```sh\n(#!/bin/bash.*?)```", page, re.S)[1])
    Path("train.py").symlink_to(ROOT / "train.py")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for line in re.search(r"```sh\n(python train.py sweep.*?)```", page, re.S)[1], "sbatch --wait job.sh":
        subprocess.run(["bash", "-ec", line], env=os.environ | {"PATH": path}, check=True, timeout=900)
    assert len(list(Path("runs/rates").rglob("summary.json"))) == 2
    assert summary(tmp_path / "runs/big")["ranks"] == 2


def test_two_tasks_without_srun_train_and_leave_hpc_checkpoints_alone(tmp_path):
    Path("hpc_ckpt_1.ckpt").write_text("not ours")
    status, output = batch("--ntasks=2", TINY["ppo"], "--run.total_steps 128 --trainer.devices 2 --run.dir a")
    assert status == 0, output
    assert (summary(tmp_path / "a")["ranks"], summary(tmp_path / "a")["env_steps"]) == (2, 128)
    assert list(tmp_path.rglob("hpc_ckpt*")) == [tmp_path / "hpc_ckpt_1.ckpt"]


def test_tasks_with_no_count_per_node_get_the_remedy():
    status, output = batch("--ntasks=2", TINY["ppo"], "--trainer.devices 2", srun="srun")
    assert status == 1 and "srun --nodes=1 --ntasks-per-node=2" in output and "Traceback" not in output


def test_a_run_on_one_device_does_its_stages_as_the_second_task(tmp_path):
    second_only = """srun sh -c 'test $SLURM_PROCID = 0 || exec "$@"' sh"""
    status, output = batch("--ntasks=2", TINY["dex"], "--run.total_steps 20 --run.dir a", srun=second_only)
    assert status == 0, output
    assert last(tmp_path / "a/pointnet").exists() and summary(tmp_path / "a")["env_steps"] == 20


def test_a_replay_beyond_the_jobs_memory_is_refused():
    status, output = batch("--mem=1G", TINY["sac"], "--data.capacity 4e7 --run.total_steps 50")
    assert status == 1 and "in this job" in output and "data.capacity" in output
