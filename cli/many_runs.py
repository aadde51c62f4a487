"""The flags that `sweep` and `search` share."""

import argparse
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rollforge.cli.flags import FlagParser, count
from rollforge.cli.settings import settings_from
from rollforge.common.errors import require
from rollforge.training.config.parser import Setting
from rollforge.training.jobs.launcher import Launcher
from rollforge.training.jobs.local import LocalLauncher
from rollforge.training.sweep import OWN_SETTINGS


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
            "--jobs", type=count, help="runs at a time (default: one per GPU, or else per core)"
        )

    def request(self, arguments: Sequence[str]) -> Request:
        options, rest = self.parse_known_args(arguments)
        flags = list(settings_from(rest))
        for name, _ in flags:
            require(name not in OWN_SETTINGS, f"a {self._command} sets --{name} itself")
        launcher = LocalLauncher(options.jobs)
        settings = [*(("config", config) for config in options.config), *launcher.defaults(), *flags]
        return Request(options, settings, self._folder(options, rest).expanduser(), launcher)

    def _folder(self, options: argparse.Namespace, rest: list[str]) -> Path:
        """The default is the same each time that a command is given, so that it continues."""
        flags, first = [*(f"--config={config}" for config in options.config), *rest], Path(options.config[0])
        digest = hashlib.sha256(repr(flags).encode()).hexdigest()[:6]
        return options.dir or Path("runs", f"{self._command}-{first.parent.name}-{first.stem}-{digest}")
