"""The flags that `sweep` and `search` share."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from jsonargparse import Namespace

from rollforge.cli.flags import count, user_path
from rollforge.cli.settings import SettingsParser
from rollforge.common.errors import RollforgeError, require
from rollforge.training.config.explain import settings_of, unknown_setting
from rollforge.training.config.parser import Setting
from rollforge.training.experiments.jobs.launcher import Launcher
from rollforge.training.experiments.jobs.local import LocalLauncher
from rollforge.training.experiments.jobs.slurm import SlurmLauncher
from rollforge.training.experiments.jobs.slurm_settings import SlurmSettings
from rollforge.training.experiments.sweep import OWN_SETTINGS


class Request(NamedTuple):
    options: Namespace
    settings: list[Setting]
    """Those that every run gets."""
    folder: Path
    launcher: Launcher


class ManyRunsParser(SettingsParser):
    def __init__(self, command: str) -> None:
        super().__init__(command, "--config FILE [its own flags] [flags of fit]", ["--config"])
        self._command = command
        self.add_argument(
            "--run.dir",
            dest="dir",
            type=user_path,
            help=f"the {command}'s folder (default: under runs/)",
        )
        self.add_argument(
            "--jobs",
            type=count,
            help="jobs at a time (default: one per GPU or core; on SLURM, all runs or 4 workers)",
        )
        self.add_argument(
            "--launcher", type=Literal["local", "slurm"], default="local", help="where jobs run"
        )
        self.add_class_arguments(SlurmSettings, "slurm", skip={"options"})
        self.groups["slurm"].add_argument(  # type: ignore[index]
            "--slurm.options", nargs="+", action="extend", default=[], help="For sbatch: mem=8G account=lab."
        )

    def request(self, arguments: Sequence[str]) -> Request:
        options, settings = self.parse(arguments)
        configs = [each for each in settings if each[0] == "config"]
        flags = [each for each in settings if each[0] != "config"]
        for name, _ in flags:
            if name.startswith("slurm"):
                known = (f"slurm.{each}" for each in settings_of(SlurmSettings))
                raise RollforgeError(unknown_setting("--", name, known))
            require(name not in OWN_SETTINGS, f"a {self._command} sets --{name} itself")
        folder = options.dir or self._default_folder(configs, flags, arguments)
        launcher = _launcher(options, folder)
        return Request(options, [*configs, *launcher.defaults(), *flags], folder, launcher)

    def _default_folder(self, configs: list[Setting], flags: list[Setting], typed: Sequence[str]) -> Path:
        """The folder is the same each time that a command is given, so that it continues."""
        words = [f"--config={config}" for _, config in configs]
        for name, value in flags:
            words += [f"--{name}={value}"] if f"--{name}={value}" in typed else [f"--{name}", value]
        digest = hashlib.sha256(repr(words).encode()).hexdigest()[:6]
        if not configs:
            return Path("runs", f"{self._command}-{digest}")
        first = Path(configs[0][1])
        return Path("runs", f"{self._command}-{first.parent.name}-{first.stem}-{digest}")


def _launcher(options: Namespace, folder: Path) -> Launcher:
    slurm = SlurmSettings(**options.slurm.as_dict())
    if options.launcher == "slurm":
        return SlurmLauncher(slurm, folder / "slurm", options.jobs)
    require(slurm == SlurmSettings(), "each --slurm flag needs --launcher slurm")
    return LocalLauncher(options.jobs)
