"""Devices and launchers. No GPU or cluster is needed: their variables and answers are set by hand."""

from pathlib import Path

import pytest
import torch
from lightning.pytorch.accelerators import CPUAccelerator, MPSAccelerator
from running import TINY, config, fit, last, load, metrics, summary, words

from rollforge.cli.settings import settings_from
from rollforge.common.errors import Stopped
from rollforge.training.config.config import Config
from rollforge.training.devices import matmul_precision
from rollforge.training.plugins.strategy import TIMEOUT_FOR_STAGES, USUAL_TIMEOUT
from rollforge.training.run import Run

TWO_TASKS = {"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
SRUN = TWO_TASKS | {"SLURM_STEP_ID": "0", "SLURM_NTASKS_PER_NODE": "2"}


@pytest.fixture
def slurm(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


def test_a_run_on_one_device_is_whole_whichever_task_it_is_and_ignores_hpc_checkpoints(
    tmp_path, slurm, command
):
    slurm({"SLURM_NTASKS": "8", "SLURM_PROCID": "1"})
    Path("hpc_ckpt_1.ckpt").write_text("not ours")
    assert "== Stage: pointnet" in command("fit", TINY["dex"], "--run.total_steps 20 --run.dir a")
    assert last(tmp_path / "a/pointnet").exists()
    assert metrics(tmp_path / "a")[-1]["env_steps"] == summary(tmp_path / "a")["env_steps"] == 20


@pytest.mark.parametrize(
    ("variables", "starts_its_ranks"),
    [
        (TWO_TASKS, True),
        (TWO_TASKS | {"SLURM_NTASKS_PER_NODE": "2", "ENVIRONMENT": "BATCH"}, True),
        (SRUN | {"SLURM_NTASKS": "1", "SLURM_NTASKS_PER_NODE": "1"}, True),
        (SRUN | {"ENVIRONMENT": "BATCH"}, False),
    ],
    ids=["sbatch --ntasks", "sbatch --ntasks-per-node", "srun of one task", "srun of two"],
)
def test_two_ranks_are_started_by_srun_or_else_by_the_run(slurm, variables, starts_its_ranks):
    slurm(variables)
    launcher = Run(config(TINY["ppo"], "--trainer.devices 2")).trainer.strategy.cluster_environment
    assert launcher.creates_processes_externally != starts_its_ranks
    assert not getattr(launcher, "auto_requeue", False)


@pytest.mark.parametrize(
    ("variables", "flags", "remedy"),
    [
        (TWO_TASKS | {"SLURM_STEP_ID": "0"}, "--trainer.devices 2", "--nodes=1 --ntasks-per-node=2"),
        (SRUN, "--trainer.devices 4", "--nodes=1 --ntasks-per-node=4"),
        (TWO_TASKS, "--trainer.num_nodes 2", "--nodes=2 --ntasks-per-node=1"),
    ],
)
def test_tasks_that_do_not_match_the_ranks_get_the_remedy(slurm, refusal, variables, flags, remedy):
    slurm(variables)
    assert f"srun {remedy}" in refusal("fit", TINY["ppo"], flags)


@pytest.mark.parametrize(("algorithm", "patience"), [("trex", TIMEOUT_FOR_STAGES), ("ppo", USUAL_TIMEOUT)])
def test_another_rank_leaves_the_stages_to_the_first_and_waits_for_them(
    slurm, monkeypatch, algorithm, patience
):
    slurm(SRUN | {"SLURM_PROCID": "1", "SLURM_LOCALID": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"})

    def join(*_, rank, timeout, **__):
        raise InterruptedError(rank, timeout)

    monkeypatch.setattr(torch.distributed, "init_process_group", join)
    with pytest.raises(InterruptedError) as joined:
        fit(Path("a"), TINY[algorithm], "--trainer.devices 2")
    assert joined.value.args == (1, patience) and not Path("a").exists()


class Numbered(CPUAccelerator):
    """Has devices 0 to 3, as a machine with four GPUs does."""

    @staticmethod
    def parse_devices(devices):
        return devices if isinstance(devices, list) else list(range(int(devices)))

    @staticmethod
    def get_parallel_devices(devices):
        return [torch.device("cpu", index) for index in devices]


@pytest.mark.parametrize("devices", ["[3]", "[3,2]"])
def test_a_stage_uses_the_runs_first_device(devices):
    settings = settings_from(words(TINY["dex"], "--trainer.devices", devices))
    run = Run(Config([*settings, ("trainer.accelerator", Numbered())]))
    assert run.stages[0].pretraining.run.trainer.strategy.root_device == torch.device("cpu", 3)


@pytest.mark.parametrize("name", ["mps", "gpu"])
def test_apples_gpu_is_refused_by_name(refusal, monkeypatch, name):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    assert "(mps) lack the float64" in refusal("fit --config ppo/cartpole --trainer.accelerator", name)


@pytest.mark.parametrize(("flags", "notices"), [("", 1), ("--trainer.accelerator cpu", 0)])
def test_a_preset_that_pins_the_cpu_says_that_a_gpu_is_idle(monkeypatch, caplog, flags, notices):
    run = Run(config("--config ppo/cartpole", flags))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(run.trainer, "fit", lambda *_, **__: None)
    caplog.set_level("INFO", "rollforge")
    monkeypatch.setattr("rollforge.common.errors.log.handlers", [caplog.handler])
    monkeypatch.setattr("rollforge.common.errors.log.propagate", False)
    run.train()
    assert caplog.text.count("--trainer.accelerator cuda uses it") == notices


def test_slurms_warning_signal_saves_the_run(tmp_path, slurm):
    slurm({"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "TEST_SIGNAL": "SIGUSR1:64:0"})
    with pytest.raises(Stopped) as stop:
        fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 640 --trainer.callbacks+ probes.Signal")
    assert load(stop.value.checkpoint)["rollforge"]["env_steps"] == 64
    assert not list(tmp_path.rglob("hpc_*"))


@pytest.mark.parametrize(
    ("device", "tf32", "precision"),
    [("cuda", True, "high"), ("cuda", False, "highest"), ("cpu", True, "highest")],
)
def test_tf32_holds_on_a_gpu_for_the_length_of_a_run(device, tf32, precision):
    with matmul_precision(torch.device(device), tf32):
        assert torch.get_float32_matmul_precision() == precision
    assert torch.get_float32_matmul_precision() == "highest"
