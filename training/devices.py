"""Which devices a run uses, and how its ranks are launched."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import Accelerator, AcceleratorRegistry, MPSAccelerator

from rollforge.common.errors import RollforgeError, require


def choose_accelerator(setting: str | Accelerator) -> Accelerator:
    """Resolve `trainer.accelerator`. `auto` is CUDA if there is one, and else the CPU."""
    if setting == "auto":
        setting = "cuda" if torch.cuda.is_available() else "cpu"
    elif setting == "gpu":
        setting = "mps" if MPSAccelerator.is_available() else "cuda"
    require(
        setting != "mps" and not isinstance(setting, MPSAccelerator),
        "Apple's GPUs (mps) lack the float64 of the running statistics: use --trainer.accelerator cpu",
    )
    if isinstance(setting, Accelerator):
        return setting
    require(
        setting in AcceleratorRegistry, f"trainer.accelerator must be cpu, cuda or auto, but is {setting}"
    )
    kind: type[Accelerator] = AcceleratorRegistry[setting]["accelerator"]
    require(kind.is_available(), f"this machine has no {setting} device: use --trainer.accelerator cpu")
    return kind()


def choose_devices(accelerator: Accelerator, setting: Any) -> list[torch.device]:
    """Resolve `trainer.devices` to this machine's devices, one for each of its ranks."""
    try:
        wanted = accelerator.auto_device_count() if setting == "auto" else setting
        devices: list[torch.device] = accelerator.get_parallel_devices(accelerator.parse_devices(wanted))
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise RollforgeError(
            f"trainer.devices cannot be {setting}: {' '.join(str(error).split())}"
        ) from error
    require(devices, f"trainer.devices cannot be {setting}: a run needs a device")
    return devices


@contextlib.contextmanager
def deterministic_kernels(device: torch.device, setting: object) -> Iterator[None]:
    """Have a GPU repeat its results, as exact resume needs, unless `trainer.deterministic` is set."""
    if device.type == "cpu" or setting is not None or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    options: Any = torch.utils.deterministic
    filling, options.fill_uninitialized_memory = (
        options.fill_uninitialized_memory,
        False,
    )  # a kernel each time
    torch.use_deterministic_algorithms(True, warn_only=True)  # a user's layer may have no such kernel
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
        options.fill_uninitialized_memory = filling


@contextlib.contextmanager
def matmul_precision(device: torch.device, tf32: bool) -> Iterator[None]:
    """Let a GPU's tensor cores do float32 matrix products, if `run.tf32` asks for it."""
    with contextlib.ExitStack() as stack:
        if tf32 and device.type != "cpu":
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high")
        yield


def choose_launcher(devices: int, nodes: int) -> ClusterEnvironment | None:
    """Return what starts the ranks, or None to let Lightning recognise it, as it does torchrun."""
    if devices * nodes == 1:  # a whole run, even if it is one of a job's many tasks
        return LightningEnvironment()
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return None
    tasks, per_node = int(os.environ["SLURM_NTASKS"]), os.environ.get("SLURM_NTASKS_PER_NODE")
    # A batch script has its job's variables too, but only srun starts a process for each task.
    from_srun = "SLURM_STEP_ID" in os.environ or (per_node and os.environ.get("ENVIRONMENT") != "BATCH")
    if nodes == 1 and (tasks == 1 or not from_srun):
        return LightningEnvironment()
    require(
        from_srun and tasks == devices * nodes and per_node == str(devices),
        f"under SLURM, trainer.num_nodes {nodes} with trainer.devices {devices} needs one task for each "
        f"rank: start the command with srun --nodes={nodes} --ntasks-per-node={devices}",
    )
    return SLURMEnvironment(auto_requeue=False)  # which would write a checkpoint that we cannot resume
