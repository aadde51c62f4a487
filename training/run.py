"""One run: checked when it is made, and then trained or resumed."""

from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from rollforge.common.digits import significant
from rollforge.common.errors import log, require
from rollforge.common.io.stored_file import header
from rollforge.datamodules.dataset import ReadsAgain
from rollforge.modules.core.stages import HasStages, Stage
from rollforge.results.runs import learning_settings, read_json
from rollforge.training.callbacks.averaging import KeepTrainedWeights
from rollforge.training.callbacks.budget import Budget
from rollforge.training.callbacks.checkpoints import Checkpoints
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.folder import RunFolder
from rollforge.training.callbacks.metrics import MetricsLog
from rollforge.training.callbacks.monitors import monitors
from rollforge.training.callbacks.progress import EnvStepProgress
from rollforge.training.callbacks.summary import Summary
from rollforge.training.callbacks.task import TaskKeeper
from rollforge.training.callbacks.trackers import FinishTrackers
from rollforge.training.callbacks.videos import Videos
from rollforge.training.callbacks.watchdog import HangWatchdog
from rollforge.training.config.config import Config, Parts
from rollforge.training.config.stored import changed_settings
from rollforge.training.devices import deterministic_kernels, matmul_precision
from rollforge.training.memory import attach_for_training
from rollforge.training.own_code import OwnCode, outdated_results
from rollforge.training.plugins.loggers import MetricsCSV, TensorBoardEvents
from rollforge.training.policy import start_from, trial_depth
from rollforge.training.run_folder import folder_of, require_readable, require_unused
from rollforge.training.stages import Host
from rollforge.training.task_record import TaskRecord
from rollforge.training.trainer import Additions, make_trainer
from rollforge.training.versions import versions


class Run:
    """A run that has checked all that it can, and has written nothing yet.

    Args:
        config: Its settings.
        parent: The run whose stage this one is. It lends its device, and owns the folder.
    """

    def __init__(self, config: Config, parent: "Run | None" = None) -> None:
        self.config, self._parent, settings = config, parent, config.run
        self.resumed_at: int | None = header(config.checkpoint)["env_steps"] if config.has_policy else None
        stored = config.stored
        if not config.has_policy:  # each stage knows which of its settings are spent
            stored = {name: section for name, section in stored.items() if name != "trainer"}
        self.changes = list(changed_settings(stored, config.resolved))
        require(
            settings.eval_episodes or (settings.stop_return is None and not settings.videos),
            "run.stop_return and run.videos need evaluation, but run.eval_episodes is 0",
        )
        self.metrics = MetricsLog(settings.log_every)
        with config.active():
            parts = config.build()
        self.model = parts.model
        self.data = parts.data
        self.callbacks = parts.callbacks
        require(
            self.data.env_id or (settings.stop_return is None and not settings.videos),
            "run.stop_return and run.videos need evaluation, and so data.env_id",
        )
        episodes = settings.eval_episodes if self.data.env_id else 0
        self.evaluation = Evaluation(
            settings.eval_every, episodes, settings.stop_return, settings.judge_by_true_reward
        )
        self.data.trial = trial_depth(self.data, settings.eval_episodes)
        self.data.evaluator.settings = settings.eval_settings()
        self.task = TaskKeeper()
        self.folder = RunFolder(config, parts, self.evaluation, self.task)
        self.summary = Summary(self.folder, self.evaluation, self.metrics)
        offered = [] if config.has_policy else self._offered_stages()
        device = parent.trainer.strategy.root_device if parent else None
        self.trainer: Trainer = make_trainer(parts, self._additions(bool(offered)), device)
        config.settle_threads(self.trainer.num_devices)
        self.stages = [stage for _, stage in offered if self.trainer.is_global_zero]
        with config.active():
            self._prepare_policy(parts)
            if self.trainer.is_global_zero:
                if not (self.folder.in_place or parent):
                    require_unused(self.folder.path)
                self.data.require_open_at_once(
                    self.data.training_envs,
                    min(episodes, self.data.num_eval_envs),
                    remedy="to train on one env, set --data.num_envs 1 --run.eval_episodes 0",
                )
                for owner, stage in offered:
                    stage.prepare(Host(self, owner))

    def beside(self, config: Config) -> "Run":
        """Return a run that serves one of this run's stages."""
        return Run(config, parent=self)

    def _offered_stages(self) -> list[tuple[object, Stage]]:
        owners = [each for each in (self.model, *self.callbacks) if isinstance(each, HasStages)]
        offered: list[tuple[object, Stage]] = [
            (owner, stage) for owner in owners for stage in owner.earlier_stages()
        ]
        for owner, stage in offered:  # two would keep their results in one subfolder
            rivals = [other for other, each in offered if type(each) is type(stage) and other is not owner]
            require(not rivals, f"trainer.callbacks has more than one {type(owner).__name__}")
        return offered

    def _additions(self, has_stages: bool) -> Additions:
        run, path, evaluation = self.config.run, self.folder.path, self.evaluation
        callbacks: list[Callback] = [
            *([Budget(run.total_steps)] if run.total_steps else []),
            HangWatchdog(),
            KeepTrainedWeights(),
            evaluation,
            self.metrics,
            *monitors(self.callbacks, evaluation, self.metrics, path / "checkpoints"),
            *([Videos(run.videos, path, evaluation)] if run.videos else []),
            EnvStepProgress(),
            self.task,
            self.folder,
            self.summary,
            FinishTrackers(),
            Checkpoints(
                path / "checkpoints",
                evaluation,
                self.task,
                run.checkpoint_every,
                run.keep_every,
                run.save_replay,
            ),
        ]
        loggers: list[Logger] = [MetricsCSV(path, self.resumed_at)]
        if self.config.resolved["trainer"]["logger"] is not False:
            loggers.append(TensorBoardEvents(path, self.resumed_at))
        return Additions(path, callbacks, loggers, has_stages)

    def _prepare_policy(self, parts: Parts) -> None:
        config = self.config
        self.model.total_steps = config.run.total_steps
        attach_for_training(parts, self.trainer.num_devices)
        self.model.check_callbacks(self.callbacks)
        self.task.record = TaskRecord(config, self.model, self.callbacks)
        self.folder.code = OwnCode(config, parts)
        if config.has_policy:
            if not config.run.same_task:
                self.task.find_differences()
            if not self.task.differences.names:
                self.evaluation.load_state_dict(config.checkpoint["callbacks"][self.evaluation.state_key])
            if isinstance(self.model, ReadsAgain) and self.trainer.is_global_zero and config.checkpoint_path:
                self.model.read_again(config.checkpoint, folder_of(config.checkpoint_path))
            return
        self.data.require_usable_mask()
        if config.run.init_from:
            start_from(Path(config.run.init_from).expanduser(), self.model, config, self.task.record)

    @property
    def finished(self) -> bool:
        steps, total = self.resumed_at, self.config.run.total_steps
        if not steps:
            return False
        summary = self.folder.path / "summary.json"  # Lightning's own limits end a run too
        ended = not self.changes and summary.exists() and read_json(summary).get("env_steps") == steps
        spent = total and steps >= total and (summary.exists() or not self.folder.in_place)
        return bool(ended or spent or self.evaluation.reached_target(steps))

    @property
    def edits(self) -> list[str]:
        """What has changed in the task or in the user's code since the checkpoint, unless accepted."""
        task = self.task.differences
        edited = [] if self.config.run.same_task else self.folder.code.edited
        return [*dict.fromkeys([*task.env, *task.reward, *edited])]

    def _require_current_results(self) -> None:
        """A finished run stands for a command only if it learned from the same settings and code."""
        changed = learning_settings(dict.fromkeys(self.changes))
        causes = [key for key in changed if key.startswith(("model.", "data.", "trainer.callbacks"))]
        causes = [*dict.fromkeys([*causes, *self.edits])]
        require(not causes, outdated_results(self.folder.path, causes))

    def _announce_resume(self) -> None:
        total = self.config.run.total_steps
        log.info(f"Resuming at env step {self.resumed_at:,}.")
        if self.changes:
            log.info(f"Changed for the rest of the run: {', '.join(self.changes)}.")
        if edited := self.folder.code.edited:
            log.info(f"Your code has changed ({', '.join(edited)}), so a report keeps this run apart.")
        if "run.total_steps" in self.changes and total:
            log.info(f"Schedules are stretched to span {total:,} env steps.")
        stored = header(self.config.checkpoint)["versions"]
        if updated := [name for name, now in versions().items() if stored.get(name) != now]:
            log.info(f"The versions of {', '.join(updated)} have changed, so the resume may not be exact.")

    def _announce_idle_gpu(self) -> None:
        pinned = self.config.resolved["trainer"]["accelerator"] == "cpu"
        chosen = self._parent or "trainer.accelerator" in self.config.flagged
        if pinned and not chosen and torch.cuda.is_available():
            log.info("A GPU is idle, since this config pins the CPU. --trainer.accelerator cuda uses it.")

    def train(self) -> None:
        """Do the stages that are left, and then train the policy."""
        config = self.config
        resume_from = config.checkpoint_path if config.has_policy else None
        if resume_from:
            require_readable(resume_from, config.checkpoint)
            self._announce_resume()
        self._announce_idle_gpu()
        config.checkpoint = {}  # Lightning reads its own copy
        try:
            if self.folder.in_place and self.trainer.is_global_zero:
                self.folder.claim()
            for stage in self.stages:
                with config.active():
                    stage.run()
            if self.folder.has_entered_stage:
                log.info("== Stage: policy")
            device = self.trainer.strategy.root_device
            with (
                config.active(),
                deterministic_kernels(device, config.resolved["trainer"]["deterministic"]),
                matmul_precision(device, config.run.tf32),
            ):
                self.trainer.fit(self.model, datamodule=self.data, ckpt_path=resume_from, weights_only=True)
        finally:
            self.folder.release()

    def complete(self) -> Path:
        """Train unless the run has finished, say how it ended, and return its folder."""
        if self.finished:
            self._require_current_results()
        else:
            self.train()
        if results := self.summary.results:
            scores = ""
            if self.evaluation.episodes:
                final, best = (significant(results[name]) for name in ("eval_return", "best_eval_return"))
                scores = f": evaluation return {final} (best {best})"
            log.info(
                f"Finished at env step {results['env_steps']:,} after {results['wall_seconds']:,.0f} s"
                f"{scores}.\nSummary: {self.folder.path / 'summary.json'}"
            )
        else:
            log.info(
                f"This run already finished, at env step {self.resumed_at or 0:,}. To train on, raise the "
                "limit that ended it, such as --run.total_steps or --run.stop_return."
            )
        return self.folder.path
