"""The flags that `sweep` and `search` share."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rollforge.cli.flags import FlagParser, count
from rollforge.cli.settings import settings_from
from rollforge.common.errors import require
from rollforge.training.config.parser import Setting
from rollforge.training.experiments.jobs.launcher import Launcher
from rollforge.training.experiments.jobs.local import LocalLauncher
from rollforge.training.experiments.jobs.slurm import SlurmLauncher
from rollforge.training.experiments.jobs.slurm_settings import SlurmSettings
from rollforge.training.experiments.sweep import OWN_SETTINGS

_SLURM_FLAGS: dict[str, dict[str, Any]] = {
    "partition": {"help": "default: the cluster's"},
    "time": {"help": "minutes, H:M:S or D-H:M:S, after which a job saves and is requeued (default: 60)"},
    "cpus": {"type": count, "help": "for each rank (default: 1)"},
    "gpus": {"type": count, "help": "on each node; sets trainer.accelerator and trainer.devices"},
    "nodes": {"type": count, "help": "sets trainer.num_nodes"},
    "requeues": {"type": int, "help": "how often a job may be requeued (default: 100)"},
    "options": {"nargs": "+", "action": "extend", "help": "other options of sbatch: mem=8G account=lab"},
}
_SLURM_NAMES = ", ".join(f"--slurm.{name}" for name in _SLURM_FLAGS)


def _launcher(options: argparse.Namespace, folder: Path) -> Launcher:
    given = {name: x for name in _SLURM_FLAGS if (x := getattr(options, f"slurm.{name}")) is not None}
    if options.launcher == "slurm":
        return SlurmLauncher(SlurmSettings(**given), folder / "slurm", options.jobs)
    require(not given, f"--slurm.{next(iter(given), '')} needs --launcher slurm")
    return LocalLauncher(options.jobs)


class Request(NamedTuple):
    options: argparse.Namespace
    settings: list[Setting]
    """Those that every run gets."""
    folder: Path
    launcher: Launcher


class ManyRunsParser(FlagParser):
    def __init__(self, command: str) -> None:
        super().__init__(command, epilog="Any other flag goes to every run, as it would to fit.")
        self._command = command
        self.add_argument("--config", "-c", action="append", required=True, help="as for fit")
        self.add_argument(
            "--run.dir", dest="dir", type=Path, help=f"the {command}'s folder (default: under runs/)"
        )
        self.add_argument(
            "--jobs",
            type=count,
            help="jobs at a time (default: one per GPU or core; on SLURM, all runs or 4 workers)",
        )
        self.add_argument("--launcher", choices=("local", "slurm"), default="local", help="default: local")
        slurm = self.add_argument_group("what each job asks for, with --launcher slurm")
        for name, options in _SLURM_FLAGS.items():
            slurm.add_argument(f"--slurm.{name}", metavar=name.upper(), **options)

    def request(self, arguments: Sequence[str]) -> Request:
        options, rest = self.parse_known_args(arguments)
        flags = list(settings_from(rest))
        for name, _ in flags:
            require(not name.startswith("slurm"), f"unknown flag --{name}: use {_SLURM_NAMES}")
            require(name not in OWN_SETTINGS, f"a {self._command} sets --{name} itself")
        folder = self._folder(options, rest).expanduser()
        launcher = _launcher(options, folder)
        settings = [*(("config", config) for config in options.config), *launcher.defaults(), *flags]
        return Request(options, settings, folder, launcher)

    def _folder(self, options: argparse.Namespace, rest: list[str]) -> Path:
        """The default is the same each time that a command is given, so that it continues."""
        flags, first = [*(f"--config={config}" for config in options.config), *rest], Path(options.config[0])
        digest = hashlib.sha256(repr(flags).encode()).hexdigest()[:6]
        return options.dir or Path("runs", f"{self._command}-{first.parent.name}-{first.stem}-{digest}")
