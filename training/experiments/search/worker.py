"""A search's worker: one process that trains trial after trial, and so imports the libraries once."""

import contextlib
import gc
import signal
import statistics
import traceback
from pathlib import Path
from typing import Any

import optuna
from lightning.pytorch import Callback, Trainer

from rollforge.common.errors import RollforgeError, Stopped, log, require
from rollforge.common.io.metrics_file import read_metrics
from rollforge.modules.core.algorithm import data_of
from rollforge.results.runs import SEARCH_FILE, final_score
from rollforge.training.callbacks.checkpoints import Checkpoints
from rollforge.training.console import prepare_console
from rollforge.training.experiments.search.plan import Plan
from rollforge.training.experiments.search.study import Study
from rollforge.training.experiments.sweep import config_of, in_folder
from rollforge.training.run import Run

WARM_UP = 0.25
"""The share of the first run in which nothing is pruned: early evaluations say little."""
_AFTER_SEEDS = 10**9
"""Optuna's steps count the first run's evaluations, and from here on the finished runs."""


class _UnknownMetricError(RollforgeError):
    """The search's metric is at fault, and not a trial's settings."""


def _note_score(trial: optuna.Trial, step: int, score: float) -> None:
    if step not in trial.study.get_trials(deepcopy=False)[trial.number].intermediate_values:  # or resumed
        trial.report(score, step)


class _Watch(Callback):
    """Counts a run's steps, and has its evaluations judged if it is the trial's first."""

    def __init__(self, run: Run, trial: optuna.Trial | None, metric: str) -> None:
        self._run = run
        self._trial = trial
        self._metric = metric
        self.env_steps = run.resumed_at or 0

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self.env_steps = steps = data_of(trainer).env_steps
        every = self._run.evaluation.every
        has_evaluated = self._run.evaluation.latest.get("env_steps") == steps
        score = self._run.metrics.latest.get(self._metric)
        if self._trial and every and has_evaluated and score is not None and not trainer.should_stop:
            _note_score(self._trial, steps // every, score)
            if steps >= WARM_UP * (self._run.config.run.total_steps or 0) and self._trial.should_prune():
                raise optuna.TrialPruned


class _Attempt:
    """One trial's runs, which continue from their checkpoints if it was cut short before."""

    def __init__(self, plan: Plan, study: Study, trial: optuna.Trial) -> None:
        self._plan = plan
        self._study = study
        self._trial = trial
        self._folder = study.folder_of(trial.number)
        self._watches: list[_Watch] = []
        self._budget = 0
        self.stop: Stopped | None = None
        """A signal that came just as a run ended, and so did not stop it."""

    def _train(self, seed: int) -> float:
        folder = self._folder / f"seed{seed}"
        run = Run(config_of(in_folder(self._plan.settings_with(self._trial.params), folder, seed)))
        self._budget = run.config.run.total_steps or 0
        self._watches.append(_Watch(run, None if self._watches else self._trial, self._plan.column))
        # It is no setting, so `fit` can continue the run. It follows the evaluation, and precedes the save.
        callbacks = run.trainer.callbacks  # type: ignore[attr-defined]
        checkpoints = next(each for each in callbacks if isinstance(each, Checkpoints))
        callbacks.insert(callbacks.index(checkpoints), self._watches[-1])
        try:
            run.complete()
        finally:
            if number := checkpoints.received_signal or signal.SIGTERM * run.trainer.received_sigterm:
                self.stop = Stopped(number, checkpoints.folder / "last.ckpt")
        self._require_known_metric(folder)
        return final_score(folder, self._plan.column)

    def _require_known_metric(self, folder: Path) -> None:
        """Stop the search at a misspelt metric. A success flag may be missing for lack of any success."""
        metric = self._plan.column
        columns = sorted({name for row in read_metrics(folder / "metrics.csv") for name in row})
        if metric not in columns and "success" not in metric and not self._study.trials.best:
            raise _UnknownMetricError(f"--metric {metric} is not logged: use one of {', '.join(columns)}")

    def _judge_mean(self, scores: list[float]) -> None:
        step = _AFTER_SEEDS + len(scores)
        _note_score(self._trial, step, statistics.fmean(scores))
        if self._study.falls_behind(step, statistics.fmean(scores)):
            raise optuna.TrialPruned

    def score(self) -> float:
        """Return the mean of the runs' final scores."""
        scores: list[float] = []
        for seed in self._plan.seeds:
            if scores:
                self._judge_mean(scores)
            if self.stop:
                raise self.stop
            scores.append(self._train(seed))
        return statistics.fmean(scores)

    def record_steps(self) -> None:
        steps = [watch.env_steps for watch in self._watches]
        spared = self._budget * (len(self._plan.seeds) - len(steps))
        spared += sum(max(0, self._budget - each) for each in steps[-1:])
        self._trial.set_user_attr("env_steps", sum(steps))
        self._trial.set_user_attr("saved_steps", spared)


def _run_trial(plan: Plan, study: Study, trial: optuna.Trial) -> None:
    attempt = _Attempt(plan, study, trial)
    score = None
    failure = ""
    try:
        with contextlib.suppress(optuna.TrialPruned):
            score = attempt.score()
    except Exception as error:
        if isinstance(error, OSError | _UnknownMetricError) or isinstance(error.__cause__, OSError):
            raise  # a full disk or a misspelt metric says nothing about the settings
        ours = isinstance(error, RollforgeError)
        failure = " ".join((str(error) if ours else repr(error)).split())
        log.info(failure if ours else traceback.format_exc())
    attempt.record_steps()
    if failure:
        study.fail(trial, failure)
    else:
        study.end(trial, score)
    if attempt.stop:
        raise attempt.stop


def work(plan: Plan) -> int:
    """Run trials until none is left to take, and return the exit status."""
    require((plan.folder / SEARCH_FILE).exists(), f"--worker joins a search, but {plan.folder} holds none")
    plan.require_own_folder()
    study = plan.open_study()
    try:
        with contextlib.closing(study.work(plan.trials)) as trials:
            for trial in trials:
                prepare_console()  # each trial gets its own notices
                log.info(f"== Trial {trial.number}: {trial.params}")
                _run_trial(plan, study, trial)
                gc.collect()  # a run's objects refer to each other, and may hold a large replay
    except Stopped as stop:
        log.info(f"Stopped by {signal.Signals(stop.number).name}, and saved. The same command continues.")
        return 128 + stop.number
    return 0
