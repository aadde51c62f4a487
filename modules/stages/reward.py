"""The stages before a policy trains on a learned reward. Each is kept, and skipped once it is done."""

import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from rollforge.common.errors import log, require
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.stages.demonstrator import Demonstrator, choose_checkpoints
from rollforge.modules.stages.protocols import SideRun, StageHost

if TYPE_CHECKING:
    from rollforge.modules.callbacks.ranked_reward import RankedReward


class RewardStages:
    """Trains a demonstrator, records its episodes, and learns a reward from them."""

    def __init__(self, reward: "RankedReward") -> None:
        self._reward = reward
        self._demonstrator_run: SideRun | None = None
        self._demonstrator: Demonstrator | None = None
        self._episodes: list[Demonstration] = []

    def prepare(self, host: StageHost) -> None:
        """Find the latest result that exists, and check what it takes to go on from there."""
        self._host, reward, source = host, self._reward, self._reward.source
        self._size = host.data.spec.observation_size
        self._recorded, self._model_path = host.folder / "demonstrations", host.folder / "reward" / "model.pt"
        if self._model_path.exists():
            spent = [name for name in host.changes() if name in reward.fixed_settings]
            require(not spent, f"the reward is already learned, so its {', '.join(spent)} cannot change")
            reward.load(self._model_path, self._size)
        elif reward.reuse or not source:
            reward.load(Path(reward.reuse or "").expanduser(), self._size)
        elif self._recorded.exists():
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
        self._episodes = self._reward.choose(
            read_demonstrations(str(source), self._host.data.factory.spaces[0]), self._size
        )

    def _prepare_recording(self, source: DemonstrationSource) -> None:
        limit, shortest = self._host.data.max_episode_steps, self._reward.snippet_lengths[0]
        require(
            shortest < limit,
            f"episodes of at most {limit:,} steps are too short for a snippet of {shortest:,}: "
            "lower snippet_lengths",
        )
        if source.path:
            self._load_demonstrator(Path(source.path).expanduser(), self._host.load_policy)
            return
        config = self._host.config()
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
        assert self._reward.source is not None
        checkpoints = choose_checkpoints(path, self._reward.source)
        self._demonstrator = Demonstrator(checkpoints, load_policy(checkpoints[0]), self._host.data)

    def run(self) -> None:
        if self._demonstrator_run:
            self._demonstrator_run.train()
            self._load_demonstrator(self._host.folder / "demonstrator", self._demonstrator_run.load_policy)
        if self._demonstrator and self._reward.source:
            self._host.enter("demonstrations")
            episodes = self._demonstrator.record(self._reward.source, seed_for("demonstrations"))
            write_folder(self._recorded, episodes, ranked=True)
            self._read(self._recorded)
        if not self._model_path.exists():
            self._host.enter("reward")
            if self._episodes:
                self._learn()
            self._reward.save(self._model_path)
        self._describe_reward()

    def _learn(self) -> None:
        worst, best = self._episodes[0].name, self._episodes[-1].name
        log.info(
            f"Learning from {self._reward.pairs:,} pairs of {len(self._episodes)} episodes, "
            f"from {worst} (worst) to {best} (best)."
        )
        shutil.rmtree(self._model_path.parent, ignore_errors=True)  # the log of a fit that was cut short
        started = time.perf_counter()
        may_compile = self._host.config()["model"].get("init_args", {}).get("compile") is not False
        self._reward.learn(self._episodes, self._host.trainer("reward"), may_compile)
        log.info(f"Learned the reward in {time.perf_counter() - started:,.0f} s.")

    def _describe_reward(self) -> None:
        figures = self._reward.assessment["figures"]
        known = (f"{name} {value:,.3f}" for name, value in figures.items() if value is not None)
        log.info(f"Reward: {', '.join(known)}")
        if (figures["demo_rank_correlation"] or 0) < 0:
            log.info(
                "The ranking goes against the recorded returns. A higher rank must mean a better episode."
            )
