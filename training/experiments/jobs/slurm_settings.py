"""The `--slurm.*` flags, and what they ask of sbatch."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from rollforge.common.errors import require, require_non_negative, require_positive
from rollforge.training.experiments.jobs.launcher import Hardware

_OURS = (
    "job-name", "output", "error", "open-mode", "signal", "array", "requeue", "no-requeue", "wait", "chdir",
    "time", "nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "partition",
)  # fmt: skip
_WARNING_SECONDS = 120


def minutes(time: str) -> int:
    """Read a time in one of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", time)
    require(found, f"--slurm.time takes minutes, H:M:S or D-H:M:S, but is {time}")
    assert found
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(found[1] or 0) + sum(x * unit for x, unit in zip(parts, units, strict=False))
    require(seconds, "--slurm.time must be above 0")
    return math.ceil(seconds / 60)


@dataclass
class SlurmSettings:
    """What each job asks for, with --launcher slurm.

    Args:
        partition: Without it, the cluster's default.
        time: Minutes, H:M:S or D-H:M:S, after which a job saves and is requeued.
        cpus: Cores for each rank.
        gpus: GPUs on each node. It sets trainer.accelerator and trainer.devices.
        nodes: It sets trainer.num_nodes.
        requeues: How often a job may be requeued.
        options: Other options of sbatch, each as NAME=VALUE.
    """

    partition: str | None = None
    time: str = "60"
    cpus: int = 1
    gpus: int | None = None
    nodes: int | None = None
    requeues: int = 100
    options: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._minutes = minutes(self.time)
        require_positive(**{f"--slurm.{name}": getattr(self, name) for name in ("cpus", "gpus", "nodes")})
        require_non_negative(**{"--slurm.requeues": self.requeues})
        for text in (self.partition or "", *self.options):
            require(text.isprintable(), f"a SLURM option must be one line, but is {text!r}")
        self._others: dict[str, str | bool] = {}
        for entry in self.options:
            name, equals, value = entry.lstrip("-").partition("=")
            name = name.replace("_", "-")
            require(re.fullmatch("[a-z-]+", name), f"--slurm.options takes NAME=VALUE, but got {entry!r}")
            require(name not in _OURS, f"{name} cannot be in --slurm.options: the launcher sets it")
            self._others[name] = value if equals else True

    def parameters(self, hardware: Hardware) -> dict[str, Any]:
        """Return submitit's parameters for a job that has one task for each rank."""
        gpus = self.gpus or (hardware.devices if hardware.on_gpu else None)
        return {
            "partition": self.partition,
            "time": self._minutes,
            "signal_delay_s": min(_WARNING_SECONDS, self._minutes * 60 // 4),
            "nodes": hardware.nodes,
            "ntasks_per_node": hardware.devices,
            "cpus_per_task": self.cpus,
            "gpus_per_node": None if self._others.keys() & {"gres", "gpus", "gpus-per-node"} else gpus,
            "wckey": None,
            "stderr_to_stdout": True,
            "srun_args": ["--kill-on-bad-exit", f"--cpus-per-task={self.cpus}"],
            "additional_parameters": {"requeue": True, **self._others},
        }
