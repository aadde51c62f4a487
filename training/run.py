"""One run: checked when it is made, and then trained or resumed."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger

from rollforge.common import stored_file
from rollforge.common.errors import log, require
from rollforge.common.launch import is_first_process
from rollforge.common.stored_file import header
from rollforge.modules.callbacks.ranked_reward import RankedReward
from rollforge.modules.ddpg import DDPG
from rollforge.results.runs import read_json
from rollforge.training.callbacks.budget import Budget
from rollforge.training.callbacks.checkpoints import Checkpoints
from rollforge.training.callbacks.early_stopping import EarlyStoppingChecks
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.metrics import MetricsLog
from rollforge.training.callbacks.progress import EnvStepProgress
from rollforge.training.callbacks.videos import Videos
from rollforge.training.config.parser import RollforgeCLI
from rollforge.training.config.stored import changed_settings, stored_config
from rollforge.training.plugins.csv_logger import MetricsCSV
from rollforge.training.plugins.tensorboard_logger import TensorBoardEvents
from rollforge.training.resumed_files import require_readable
from rollforge.training.run_folder import RunFolder, require_unused, versions
from rollforge.training.stages.pointnet_stage import PointNetStage
from rollforge.training.stages.reward_stages import RewardStages
from rollforge.training.trainer import as_list, make_trainer


class Run:
    """A checked run that has written nothing yet."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.cli = cli = RollforgeCLI("fit", arguments)
        self.model, self.data = cli.model, cli.datamodule
        self.resumed_at: int | None = header(cli.checkpoint)["env_steps"] if cli.has_policy else None
        stored = cli.stored_config
        if stored and not cli.has_policy:  # each stage knows which of its settings are spent
            stored = {name: section for name, section in stored.items() if name != "trainer"}
        self.changes = list(changed_settings(stored, cli.resolved))
        self.evaluation = Evaluation(
            cli.run.eval_every, cli.run.eval_episodes, cli.run.stop_return, cli.run.judge_by_true_reward
        )
        self.metrics = MetricsLog(cli.run.log_every)
        self.folder = RunFolder(cli, self.evaluation, self.metrics)
        self.trainer = self._make_trainer()
        cli.use_threads(self.trainer.num_devices)
        cli.model.total_steps = cli.run.total_steps
        cli.model.attach(cli.datamodule)
        if cli.has_policy:
            cli.model.require_same_spaces(cli.checkpoint)
            self.evaluation.load_state_dict(cli.checkpoint["callbacks"][self.evaluation.state_key])
        elif cli.run.init_from:
            self._start_from(Path(cli.run.init_from).expanduser())
        if is_first_process() and not self.folder.in_place:
            require_unused(self.folder.path)
        self.stages = list(self._earlier_stages()) if is_first_process() and not cli.has_policy else []

    def _start_from(self, path: Path) -> None:
        checkpoint, model = stored_file.load(path), self.cli.model
        model.take_weights(checkpoint, str(path))
        configs = stored_config(checkpoint, path), self.cli.resolved
        theirs, ours = (config["model"].get("init_args", {}) for config in configs)
        if differing := [name for name in model.fixed_settings if theirs.get(name) != ours.get(name)]:
            log.info(f"{path} has another {', '.join(differing)}, so its weights may act differently here.")

    def _earlier_stages(self) -> Iterator[PointNetStage | RewardStages]:
        cli, callbacks = self.cli, self.trainer.callbacks  # type: ignore[attr-defined]
        if isinstance(cli.model, DDPG) and cli.model.point_cloud and not cli.run.init_from:
            yield PointNetStage(cli, cli.model, self.folder, Run)
        rewards = [callback for callback in callbacks if isinstance(callback, RankedReward)]
        require(len(rewards) <= 1, "trainer.callbacks has more than one RankedReward")
        yield from (RewardStages(cli, reward, self.folder, Run) for reward in rewards)

    def _make_trainer(self) -> Trainer:
        run, path = self.cli.run, self.folder.path
        own = as_list(self.cli.config_init.trainer.callbacks)
        callbacks: list[Callback] = [
            *([Budget(run.total_steps)] if run.total_steps else []),
            self.evaluation,
            self.metrics,
            *(EarlyStoppingChecks(each, self.evaluation) for each in own if isinstance(each, EarlyStopping)),
            *([Videos(run.videos, path, self.evaluation)] if run.videos else []),
            EnvStepProgress(self.metrics),
            self.folder,
            Checkpoints(
                path / "checkpoints", self.evaluation, run.checkpoint_every, run.keep_every, run.save_replay
            ),
        ]
        loggers: list[Logger] = [MetricsCSV(path, self.resumed_at)]
        if self.cli.config.trainer.logger is not False:
            loggers.append(TensorBoardEvents(path, self.resumed_at))
        return make_trainer(self.cli, callbacks, loggers)

    @property
    def finished(self) -> bool:
        steps, total = self.resumed_at, self.cli.run.total_steps
        if not steps:
            return False
        summary = self.folder.path / "summary.json"  # Lightning's own limits end a run too
        ended = not self.changes and summary.exists() and read_json(summary).get("env_steps") == steps
        return bool(ended or (total and steps >= total) or self.evaluation.reached_target(steps))

    def _announce_resume(self) -> None:
        cli = self.cli
        log.info(f"Resuming at env step {self.resumed_at:,}.")
        if self.changes:
            log.info(f"Changed for the rest of the run: {', '.join(self.changes)}.")
        if "run.total_steps" in self.changes and cli.run.total_steps:
            log.info(f"Schedules are stretched to span {cli.run.total_steps:,} env steps.")
        stored = header(cli.checkpoint)["versions"]
        if updated := [name for name, now in versions().items() if stored.get(name) != now]:
            log.info(f"The versions of {', '.join(updated)} have changed, so the resume may not be exact.")

    def train(self) -> None:
        cli = self.cli
        resume_from = cli.checkpoint_path if cli.has_policy else None
        if resume_from:
            require_readable(resume_from, cli.checkpoint)
            self._announce_resume()
        cli.checkpoint = {}  # Lightning reads its own copy
        try:
            for stages in self.stages:
                stages.run()
            self.trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=resume_from, weights_only=True)
        finally:
            self.folder.release()


def fit(arguments: Sequence[str]) -> Path:
    """Run the command, and return the run folder."""
    run = Run(arguments)
    if not run.finished:
        run.train()
    results = run.folder.results
    if not results:
        log.info(
            f"This run already finished, at env step {run.resumed_at or 0:,}. To train on, raise the limit "
            "that ended it, such as --run.total_steps or --run.stop_return."
        )
        return run.folder.path
    log.info(
        f"Finished at env step {results['env_steps']:,} after {results['wall_seconds']:,.0f} s: "
        f"evaluation return {results['eval_return']:,.1f} (best {results['best_eval_return']:,.1f}).\n"
        f"Summary: {run.folder.path / 'summary.json'}"
    )
    return run.folder.path
