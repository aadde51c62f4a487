"""The stages before a policy trains on a learned reward. Each is kept, and skipped once it is done."""

import copy
import math
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from rollforge.common.errors import log, require
from rollforge.common.seeds import seed_for
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.files import read_demonstrations, write_folder
from rollforge.modules.callbacks.ranked_reward import RankedReward
from rollforge.training.config.parser import InlineConfig, RollforgeCLI
from rollforge.training.config.stored import changed_settings, modules_named
from rollforge.training.run_folder import RunFolder
from rollforge.training.stages.demonstrator import Demonstrator, choose_checkpoints
from rollforge.training.trainer import as_list


class RewardStages:
    """Demonstrator, demonstrations, reward. They run in one process, before any other rank is launched.

    Making this checks all that can be checked, and writes nothing.
    """

    def __init__(
        self,
        cli: RollforgeCLI,
        reward: RankedReward,
        folder: RunFolder,
        make_run: Callable[[Sequence[Any]], Any],
    ) -> None:
        self._cli, self._reward, self._folder, self._make_run = cli, reward, folder, make_run
        require(not cli.datamodule.spec.image_shape, "RankedReward does not take image observations")
        self._size = cli.datamodule.spec.observation_size
        self._trained, self._recorded = folder.path / "demonstrator", folder.path / "demonstrations"
        self._model_path = folder.path / "reward" / "model.pt"
        self._episodes: list[Demonstration] = []
        self._demonstrator: Demonstrator | None = None
        self._demonstrator_run: Any = None

        source = reward.source
        if cli.stored_config:
            self._require_unspent_changes()
        if self._model_path.exists() or reward.reuse:
            reward.load(
                self._model_path if self._model_path.exists() else Path(reward.reuse or "").expanduser(),
                self._size,
            )
        elif self._recorded.exists():
            self._episodes = self._read(str(self._recorded))
        elif source and source.path and source.source == "files":
            self._episodes = self._read(source.path)
        elif source and source.path:
            self._demonstrator = self._load_demonstrator(Path(source.path).expanduser(), cli.trust_flags)
        else:
            if folder.in_place and not (self._trained / "checkpoints" / "last.ckpt").exists():
                shutil.rmtree(self._trained, ignore_errors=True)  # cut short before its first checkpoint
            self._demonstrator_run = make_run(self._demonstrator_arguments())
            chunk, stride = self._demonstrator_run.cli.datamodule.chunk_size, source and source.stride
            require(
                not stride or stride >= chunk,
                f"demonstrations.stride is {stride}, but the demonstrator takes {chunk:,} steps at a time",
            )
        self._cli.activate()

    def _require_unspent_changes(self) -> None:
        """On a resume, refuse a change to a stage that is done."""
        before, after = (
            config["trainer"]["callbacks"] for config in (self._cli.stored_config, self._cli.resolved)
        )
        if self._model_path.exists():
            list(changed_settings(before, after, "trainer.callbacks"))
        elif self._recorded.exists():
            old, new = (
                [each.get("init_args", {}).get("demonstrations") for each in as_list(x)]
                for x in (before, after)
            )
            require(
                old == new,
                f"the demonstrations are already recorded: to change them, delete {self._recorded}",
            )

    def _read(self, source: str) -> list[Demonstration]:
        return self._reward.choose(
            read_demonstrations(source, self._cli.datamodule.factory.spaces[0]), self._size
        )

    def _load_demonstrator(self, path: Path, trust_flags: list[str]) -> Demonstrator:
        assert self._reward.source is not None
        return Demonstrator(choose_checkpoints(path, self._reward.source), self._cli.datamodule, trust_flags)

    def _demonstrator_arguments(self) -> list[str]:
        source, last = self._reward.source, self._trained / "checkpoints" / "last.ckpt"
        assert source is not None
        config = copy.deepcopy(self._cli.resolved)
        if last.exists():
            return ["--ckpt_path", str(last), *self._cli.trust_flags]
        callbacks = as_list(config["trainer"]["callbacks"])
        config["trainer"]["callbacks"] = [
            each for each in callbacks if "reuse" not in each.get("init_args", {})
        ]
        config["run"] |= {"dir": str(self._trained), "keep_every": None, "stop_return": None}
        config["run"] |= {"init_from": None, "videos": 0}
        if source.source == "checkpoints":
            require(
                source.stride,
                "to train a demonstrator, give demonstrations.stride: the steps between its checkpoints",
            )
            config["run"]["keep_every"] = math.gcd(source.first, source.stride or 0)
            config["run"]["total_steps"] = source.last or config["run"]["total_steps"]
        overlay = InlineConfig.flags(source.demonstrator) if source.demonstrator else []
        return [*InlineConfig.flags(config), *overlay, "--trainer.devices", "1", "--trainer.num_nodes", "1"]

    def run(self) -> None:
        if self._demonstrator_run:
            self._train_demonstrator()
        if self._demonstrator:
            self._record()
        if self._episodes:
            self._learn_reward()
        if not self._model_path.exists():
            self._folder.enter_stage("reward")
            self._reward.save(self._model_path)
        figures = self._reward.assessment["figures"]
        log.info(
            "Reward: "
            + ", ".join(f"{name} {value:,.3f}" for name, value in figures.items() if value is not None)
        )
        if (figures["demo_rank_correlation"] or 0) < 0:
            log.info(
                "The ranking goes against the recorded returns. A higher rank must mean a better episode."
            )
        log.info("== Stage: policy")
        self._cli.activate()

    def _enter(self, stage: str) -> None:
        self._folder.enter_stage(stage)
        log.info(f"== Stage: {stage}")

    def _train_demonstrator(self) -> None:
        run = self._demonstrator_run
        self._folder.train_stage("demonstrator", run)
        imported = [word for module in modules_named(run.cli.resolved) for word in ("--run.trust", module)]
        self._demonstrator = self._load_demonstrator(self._trained, imported)
        self._cli.activate()

    def _record(self) -> None:
        assert self._demonstrator and self._reward.source
        self._enter("demonstrations")
        write_folder(
            self._recorded,
            self._demonstrator.record(self._reward.source, seed_for("demonstrations")),
            ranked=True,
        )
        self._episodes = self._read(str(self._recorded))

    def _learn_reward(self) -> None:
        self._enter("reward")
        worst, best = self._episodes[0].name, self._episodes[-1].name
        log.info(
            f"Learning from {self._reward.pairs:,} pairs of {len(self._episodes)} episodes, "
            f"from {worst} (worst) to {best} (best)."
        )
        shutil.rmtree(self._model_path.parent, ignore_errors=True)  # the log of a fit that was cut short
        trainer = Trainer(
            accelerator="cpu",
            devices=1,
            max_epochs=1,
            logger=CSVLogger(self._folder.path, name="", version="reward"),
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_autolog_hparams=False,
            enable_progress_bar=sys.stdout.isatty()
            and self._cli.config.trainer.enable_progress_bar is not False,
            log_every_n_steps=1,
        )
        started = time.perf_counter()
        may_compile = self._cli.resolved["model"].get("init_args", {}).get("compile") is not False
        self._reward.learn(self._episodes, trainer, may_compile)
        log.info(f"Learned the reward in {time.perf_counter() - started:,.0f} s.")
        self._reward.save(self._model_path)
