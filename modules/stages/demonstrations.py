"""The stages that bring demonstrations: training a demonstrator, and recording its episodes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollforge.common.errors import require
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.demonstrator import Demonstrator, choose_checkpoints
from rollforge.modules.core.stages import SideRun, StageHost


class DemonstrationStages:
    """Hands the episodes of a source to `take`, which may refuse them. A finished stage is skipped."""

    def __init__(
        self,
        source: DemonstrationSource | None,
        take: Callable[[list[Demonstration]], None],
        ranked: bool = True,
    ) -> None:
        self._source, self._take, self._ranked = source, take, ranked
        self._demonstrator_run: SideRun | None = None
        self._demonstrator: Demonstrator | None = None

    def prepare(self, host: StageHost) -> None:
        """Find the latest result that exists, and check what it takes to go on from there."""
        self._host, self._recorded, source = host, host.folder / "demonstrations", self._source
        assert source is not None
        if self._recorded.exists():
            require(
                "demonstrations" not in host.changes(),
                f"the demonstrations are already recorded: to change them, delete {self._recorded}",
            )
            self._read(self._recorded)
        elif source.path and source.source == "files":
            self._read(source.path)
        else:
            self._prepare_recording(source)

    def _read(self, source: str | Path) -> None:
        self._take(read_demonstrations(str(source), self._host.data.factory.spaces[0], self._ranked))

    def _demonstrator_config(self) -> dict[str, Any]:
        return self._host.config()

    def _prepare_recording(self, source: DemonstrationSource) -> None:
        if source.path:
            self._load_demonstrator(Path(source.path).expanduser(), self._host.load_policy)
            return
        config = self._demonstrator_config()
        config["run"] |= {"keep_every": None, "stop_return": None, "init_from": None, "videos": 0}
        if source.source == "checkpoints":
            require(
                source.stride,
                "to train a demonstrator, give demonstrations.stride: the steps between its checkpoints",
            )
            config["run"]["keep_every"] = math.gcd(source.first, source.stride or 0)
            config["run"]["total_steps"] = source.last or config["run"]["total_steps"]
        self._demonstrator_run = self._host.side_run("demonstrator", config, source.demonstrator)
        chunk = self._demonstrator_run.data.chunk_size
        require(
            not source.stride or source.stride >= chunk,
            f"demonstrations.stride is {source.stride}, but the demonstrator takes {chunk:,} steps at a time",
        )

    def _load_demonstrator(self, path: Path, load_policy: Callable[[Path], Algorithm]) -> None:
        assert self._source is not None
        checkpoints = choose_checkpoints(path, self._source)
        self._demonstrator = Demonstrator(checkpoints, load_policy(checkpoints[0]), self._host.data)

    def run(self) -> None:
        if self._demonstrator_run:
            self._demonstrator_run.train()
            self._load_demonstrator(self._host.folder / "demonstrator", self._demonstrator_run.load_policy)
        if self._demonstrator and self._source:
            self._host.enter("demonstrations")
            episodes = self._demonstrator.record(self._source, seed_for("demonstrations"))
            write_folder(self._recorded, episodes, ranked=True)
            self._read(self._recorded)
