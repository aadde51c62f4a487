"""The stages that bring demonstrations: training a demonstrator, and recording its episodes."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rollforge.common.errors import log, require
from rollforge.common.io import stored_file
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.datamodules.demonstrations.recording import record
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.stages import SideRun, StageHost

RECORDED = "demonstrations"
"""The subfolder of a run that holds the episodes which it has recorded."""


def choose_checkpoints(path: Path, source: DemonstrationSource) -> list[Path]:
    """Return the checkpoints that `source` asks of a run, earliest first, or say which is missing."""
    folder = path / "checkpoints" if (path / "checkpoints").is_dir() else path
    if source.source == "noise":
        return [folder / "last.ckpt" if folder.is_dir() else path]
    require(folder.is_dir(), f"there is no run folder at {path}")
    kept = {
        int(found[1]): each
        for each in folder.iterdir()
        if (found := re.fullmatch(r"step-(\d+)\.ckpt", each.name))
    }
    require(
        kept,
        f"{path} has no kept checkpoints: train it with --run.keep_every, or, if it holds episodes, "
        "set demonstrations.source to files",
    )
    have = f"it has {len(kept)}, from step {min(kept):,} to {max(kept):,}"
    last = max(kept) if source.last is None else source.last
    if source.stride is None:
        steps = sorted(step for step in kept if source.first <= step <= last)
    else:  # a checkpoint comes at the end of the chunk that passes its step
        steps = []
        for wanted in range(source.first or source.stride, last + 1, source.stride):
            near = [step for step in kept if wanted <= step < wanted + source.stride]
            require(near, f"{path} has no checkpoint for step {wanted:,}: {have}")
            steps.append(min(near))
    require(
        len(steps) > 1, f"a ranking needs two checkpoints from step {source.first:,} on, but of {path} {have}"
    )
    return [kept[step] for step in steps]


class Demonstrator:
    """A policy to record in the env of `data`, with the weights of each of `checkpoints` in turn."""

    def __init__(self, checkpoints: list[Path], policy: Algorithm, data: RolloutDataModule) -> None:
        self._checkpoints = checkpoints
        self._policy = policy
        self._data = data
        theirs, ours = policy.data, data
        for name in ("observation_size", "action_size", "discrete"):
            require(
                getattr(theirs.spec, name) == getattr(ours.spec, name),
                f"{checkpoints[0]} was trained on {theirs.env_id}, whose {name} is not that of {ours.env_id}",
            )

    def record(self, source: DemonstrationSource, seed: int) -> list[Demonstration]:
        policy, episodes = self._policy, []
        levels = sorted(set(source.noise_levels), reverse=True) if source.source == "noise" else [0.0]
        grades = [(path, noise) for path in self._checkpoints for noise in levels]
        policy.generator.manual_seed(seed)
        for rank, (path, noise) in enumerate(
            tqdm(grades, "recording", unit="rank", disable=None, leave=False)
        ):
            checkpoint = stored_file.load(path)
            policy.load_state_dict(checkpoint["state_dict"])
            policy.data.env_steps = stored_file.header(checkpoint)["env_steps"]
            name = f"noise-{noise:g}" if source.source == "noise" else path.stem
            played = record(self._data, policy, source.episodes, seed + rank * source.episodes, name, noise)
            episodes += [each.with_rank(rank) for each in played]
        if source.rank_by == "return":
            known = all(each.true_return is not None for each in episodes)
            require(known, "rank_by is return, but the env's rewards are NaN or infinite")
            episodes = [each.with_rank(each.true_return or 0.0) for each in episodes]
        log.info(f"Recorded {len(episodes)} episodes in {len({each.rank for each in episodes})} ranks.")
        return episodes


class DemonstrationStages:
    """Hands the episodes of a source to `take`, which may refuse them. A finished stage is skipped."""

    def __init__(
        self,
        source: DemonstrationSource | None,
        take: Callable[[list[Demonstration]], None],
        ranked: bool = True,
    ) -> None:
        self._source = source
        self._take = take
        self._ranked = ranked
        self._demonstrator_run: SideRun | None = None
        self._demonstrator: Demonstrator | None = None

    def prepare(self, host: StageHost) -> None:
        """Find the latest result that exists, and check what it takes to go on from there."""
        self._host, self._recorded, source = host, host.folder / RECORDED, self._source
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
        columns = self._source.columns if self._source else None
        self._take(read_demonstrations(str(source), self._host.data.factory.codec, self._ranked, columns))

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
            write_folder(self._recorded, episodes, ranked=True, codec=self._host.data.factory.codec)
            self._read(self._recorded)
