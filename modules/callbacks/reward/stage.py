"""The stages before a policy trains on a learned reward. Each is kept, and skipped once it is done."""

import shutil
import time
from pathlib import Path
from typing import Any, ClassVar, Protocol

from lightning.pytorch import Trainer

from rollforge.common.errors import log, require
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.demonstrator import DemonstrationStages
from rollforge.modules.core.stages import StageHost


class RewardLearner(Protocol):
    """What the stages need of the callback that offers them."""

    source: DemonstrationSource | None
    reuse: str | None
    spec: EnvSpec
    assessment: dict[str, Any]
    fixed_settings: ClassVar[tuple[str, ...]]

    @property
    def too_short(self) -> int: ...

    def choose(self, demonstrations: list[Demonstration], observation_size: int) -> list[Demonstration]: ...

    def learn(self, demonstrations: list[Demonstration], trainer: Trainer, may_compile: bool) -> None: ...

    def save(self, path: Path) -> None: ...

    def load(self, path: Path, observation_size: int) -> None: ...


class RewardStages(DemonstrationStages):
    """Gets demonstrations, and learns a reward from them."""

    def __init__(self, reward: RewardLearner) -> None:
        super().__init__(reward.source, self._choose)
        self._reward = reward
        self._episodes: list[Demonstration] = []

    def prepare(self, host: StageHost) -> None:
        self._host = host
        reward = self._reward
        reward.spec = host.data.spec
        self._size = host.data.spec.observation_size
        self._model_path = host.folder / "reward" / "model.pt"
        if self._model_path.exists():
            spent = [name for name in host.changes() if name in reward.fixed_settings]
            require(not spent, f"the reward is already learned, so its {', '.join(spent)} cannot change")
            reward.load(self._model_path, self._size)
        elif reward.reuse:
            reward.load(Path(reward.reuse).expanduser(), self._size)
        else:
            super().prepare(host)

    def _choose(self, episodes: list[Demonstration]) -> None:
        self._episodes = self._reward.choose(episodes, self._size)

    def _prepare_recording(self, source: DemonstrationSource) -> None:
        limit, shortest = self._host.data.max_episode_steps, self._reward.too_short
        require(
            shortest < limit,
            f"episodes of at most {limit:,} steps are too short for a snippet of {shortest:,}: "
            "lower snippet_lengths",
        )
        super()._prepare_recording(source)

    def run(self) -> None:
        super().run()
        if not self._model_path.exists():
            self._host.enter("reward")
            if self._episodes:
                self._learn()
            self._reward.save(self._model_path)
        self._describe_reward()

    def _learn(self) -> None:
        worst, best = self._episodes[0].name, self._episodes[-1].name
        log.info(f"Learning from {len(self._episodes)} episodes, from {worst} (worst) to {best} (best).")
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
            log.info("The ranking goes against the recorded returns. Check which end of it is the best.")
