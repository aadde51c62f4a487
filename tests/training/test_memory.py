from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
import torch
from running import TINY, config

from rollforge.common import memory
from rollforge.training.run import Run


@pytest.fixture
def free(monkeypatch):
    """Set the bytes that the machine has free."""

    def set_limit(size):
        monkeypatch.setattr(
            "rollforge.common.memory.tightest_limit", lambda ranks: memory.Limit(size // ranks, "here")
        )

    return set_limit


@pytest.mark.parametrize(
    ("algorithm", "flag", "setting"),
    [
        ("ppo", "--data.num_envs 1e7 --data.chunk_steps 1", "data.num_envs (8.0 GB)"),
        ("ppo", "--data.chunk_steps 1e10", "data.num_envs or data.chunk_steps (680.0 GB)"),
        (
            "ppo",
            "--model.hidden_sizes [20000,20000]",
            "the networks' sizes, such as model.hidden_sizes (6.4 GB)",
        ),
        ("r2d2", "--model.lstm_size 1e5", "the networks' sizes"),
        ("sac", "--model.batch_size 1e10", "model.batch_size"),
        ("sac", "--data.capacity 2e8", "data.capacity (6.6 GB)"),
        ("mbpo", "--trainer.callbacks.imagination.rollouts 1e10", "imagination.rollouts"),
        (
            "mbpo",
            "--trainer.callbacks.hidden_sizes [100000,100000]",
            "the hidden_sizes of EnsembleWorldModel",
        ),
        ("ppo_rnd", "--trainer.callbacks.batch_size 1e10", "the batch_size of RND"),
        ("trex", "--trainer.callbacks.pairs 1e11", "the pairs of RankedReward"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_by_its_largest_setting(refusal, free, algorithm, flag, setting):
    free(3 * 10**9)
    assert f"here only 3.0 GB of memory is free: lower {setting}" in refusal("fit", TINY[algorithm], flag)


def test_the_parts_add_up_and_the_ranks_share_the_limit(refusal, free):
    free(10**9)
    replay, batch = "--data.capacity 2e7", "--model.batch_size 2e6"  # 0.66 GB, and about 0.4 GB
    for flag in (replay, batch):
        Run(config(TINY["sac"], flag))
    assert "lower data.capacity" in refusal("fit", TINY["sac"], replay, batch)
    assert "on each of 2 ranks" in refusal("fit", TINY["sac"], replay, "--trainer.devices 2")


def test_the_networks_are_counted_at_four_times_their_size(refusal, free):
    line = [TINY["ppo"], "--model.hidden_sizes [500,500] --model.orthogonal_init false"]
    size = 4 * sum(weight.nbytes for weight in Run(config(*line)).model.parameters())
    free(int(size * 0.99))
    assert "the networks' sizes" in refusal("fit", *line)
    free(int(size * 1.05))
    Run(config(*line))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000000000", "job/step/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "5000000000"}),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": "5000000000"}),
    ],
    ids=["version 2", "version 1", "a container's own"],
)
def test_a_cgroups_limit_is_found_at_any_level(tmp_path, monkeypatch, own, files):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**12))
    left, source = memory.tightest_limit()
    assert source == "in this job or container"
    assert left == pytest.approx(5e9 - psutil.Process().memory_info().rss, abs=1e7)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs Linux")
def test_a_limit_on_the_address_space_counts_what_is_mapped_already(monkeypatch):
    cap = psutil.Process().memory_info().vms + 10**8
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (cap, cap))
    assert memory.tightest_limit() == (pytest.approx(1e8, abs=1e7), "under ulimit -v")


def test_an_allocation_that_fails_all_the_same_is_one_line(refusal, monkeypatch):
    monkeypatch.setattr(Run, "train", lambda _: torch.empty(2**55))
    assert "out of memory" in refusal("fit", TINY["ppo"])


@pytest.mark.parametrize("variables", [{"MEM_PER_NODE": 1}, {"MEM_PER_CPU": 1, "CPUS_ON_NODE": 4}])
def test_the_memory_that_a_slurm_job_asked_for_is_its_limit(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert list(memory._slurm_limits()) == [2**20 * variables.get("CPUS_ON_NODE", 1)]
    assert memory.tightest_limit().source == "in this job or container"


def test_a_full_gpu_is_one_line_too(refusal, monkeypatch):
    monkeypatch.setattr(
        Run, "train", mock.Mock(side_effect=torch.OutOfMemoryError("Tried to allocate 2 GiB"))
    )
    assert "out of memory" in refusal("fit", TINY["ppo"])
