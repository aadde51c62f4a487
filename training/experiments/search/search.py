"""A search: workers run its trials, and then the best settings are scored on fresh seeds."""

import shlex
import statistics
import time
from collections import Counter
from pathlib import Path

from optuna.trial import FrozenTrial

from rollforge.common.digits import significant
from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io import yaml_text
from rollforge.common.io.files import write_text
from rollforge.results.runs import FRESH, final_score
from rollforge.results.study import describe, outcome
from rollforge.training.experiments.jobs.launcher import Job, Launcher
from rollforge.training.experiments.search.plan import Plan
from rollforge.training.experiments.search.study import Study
from rollforge.training.experiments.sweep import Sweep, config_of, in_folder
from rollforge.training.own_code import outdated_results
from rollforge.training.run_folder import lock_folder

_MOST_CRASHES = 2
"""A trial whose worker has died this often, as it would for lack of memory, counts as bad."""


def _line(trial: FrozenTrial, metric: str) -> str:
    kind, notes = outcome(trial), trial.user_attrs
    result = {
        "complete": f"{metric} {significant(trial.value)}",
        "pruned": f"after {notes.get('env_steps', 0):,} env steps",
    }.get(kind, notes.get("failure"))
    values = " ".join(f"{key}={value}" for key, value in describe(trial).items())
    return f"{kind:<8} trial {trial.number}: {result} ({values})"


def _final_score(folder: Path, metric: str) -> float | None:
    try:
        return final_score(folder, metric)
    except RollforgeError:
        return None


def _summed_up(scores: list[float | None]) -> str:
    known = [score for score in scores if score is not None]
    if not known:
        return "every run failed"
    each = ", ".join("failed" if score is None else significant(score) for score in scores)
    survivors = f" of {len(known)} of {len(scores)} runs" if len(known) < len(scores) else ""
    return f"mean {significant(statistics.fmean(known))}{survivors} ({each})"


class Search:
    """A search that has checked its plan, and has written nothing yet."""

    _study: Study

    def __init__(self, plan: Plan, launcher: Launcher) -> None:
        self._plan = plan
        self._launcher = launcher
        self._hardware = plan.check(launcher)
        self._announced: set[int] = set()
        self._crashes: Counter[int] = Counter()

    def _announce(self) -> None:
        for trial in self._study.trials.all:
            if trial.state.is_finished() and trial.number not in self._announced:
                self._announced.add(trial.number)
                log.info(_line(trial, self._plan.column))

    def _workers(self) -> list[Job]:
        """Return the workers that are at work already, and as many others as there are trials for."""
        folder, arguments = self._plan.folder / "workers", self._plan.worker_arguments()
        names = (f"worker{index}" for index in range(self._launcher.workers(self._hardware)))
        jobs = [Job(name, arguments, folder / f"{name}.log", self._hardware) for name in names]
        found = [job for job in jobs if self._launcher.finds(job)]
        return found + [job for job in jobs if job not in found][: self._left()]

    def _run_workers(self, jobs: list[Job]) -> None:
        ended_before, unfinished = len(self._announced), []
        for event in self._launcher.run(jobs, self._announce):
            if event.kind != "done":
                log.info(str(event))
                unfinished += [event] * event.has_ended
        self._announce()
        if self._launcher.signal or not unfinished or not self._left():
            return
        for event in unfinished:  # only a death without a word may be the trial's doing
            require(event.kind == "killed", f"{event}. The same command continues the search")
        with self._study.abandoned() as trials:
            require(trials or len(self._announced) > ended_before, f"no worker got to a trial: {event}")
            self._crashes.update(trial.number for trial in trials)
            for trial in trials:
                if self._crashes[trial.number] >= _MOST_CRASHES:
                    self._study.fail(trial, f"its worker was killed twice, {event.detail}")

    def _left(self) -> int:
        """Return how many trials a new worker could take."""
        with self._study.abandoned() as trials:
            return len(trials) + max(0, self._plan.trials - len(self._study.trials.all))

    def _run_trials(self) -> None:
        while not self._launcher.signal:
            if jobs := self._workers():
                self._run_workers(jobs)
            elif self._study.trials.having("running"):
                log.info("Waiting for workers that another command started.")
                time.sleep(1)
            else:
                return
            self._announce()

    def _require_same_code(self) -> None:
        """New trials could not be compared with those of another env or loss."""
        if best := self._study.trials.best:
            seed = self._plan.seeds[0]
            folder = self._study.folder_of(best.number) / f"seed{seed}"
            if (folder / "checkpoints" / "last.ckpt").exists():
                settings = in_folder(self._plan.settings_with(best.params), folder, seed)
                edits = self._launcher.check(config_of(settings)).edits
                require(not edits, outdated_results(folder, edits))

    def _write_best(self, best: FrozenTrial) -> Path:
        config = config_of(self._plan.settings_with(best.params)).resolved
        path = self._plan.folder / "best.yaml"
        config["run"]["dir"] = None
        write_text(path, f"# The settings of trial {best.number}.\n{yaml_text.dump(config)}")
        return path

    def _score_afresh(self, best: FrozenTrial) -> bool:
        """Run the best settings and the starting point on the fresh seeds. Return whether the best ran."""
        plan, winner = self._plan, f"trial{best.number}"
        groups = {"start": plan.settings, winner: plan.settings_with(best.params)}
        sweep = Sweep(groups, plan.fresh_seeds, plan.folder / FRESH, self._launcher)
        sweep.run()
        if self._launcher.signal:
            return False
        log.info(f"On the fresh seeds {' '.join(map(str, plan.fresh_seeds))}:")
        for group, title in (("start", "the starting point"), (winner, f"trial {best.number}")):
            folders = [plan.folder / FRESH / group / f"seed{seed}" for seed in plan.fresh_seeds]
            scores = [_final_score(folder, plan.column) for folder in folders]
            log.info(f"  {title}: {_summed_up(scores)}")
        return not any(name.startswith(winner) for name in sweep.failed)

    def complete(self) -> int:
        """Do what is left, say how it ended, and return the exit status."""
        plan = self._plan
        with lock_folder(plan.folder):
            plan.write()
            self._study = plan.open_study()
            self._require_same_code()
            self._announced = {trial.number for trial in self._study.trials.ranked()}
            log.info(f"{plan.trials} trials in {plan.folder}: {len(self._announced)} already done.")
            self._run_trials()
            trials, scored = self._study.trials, False
            if trials.best:
                path = self._write_best(trials.best)
                log.info(f"{trials.tally()}\nThe best, in {path}:\n{_line(trials.best, plan.column)}")
                scored = not self._launcher.signal and self._score_afresh(trials.best)
        if self._launcher.signal:
            log.info(self._launcher.farewell())
            return 128 + self._launcher.signal
        if not trials.best:
            raise RollforgeError(
                f"every trial failed, the first since {trials.all[0].user_attrs.get('failure')}"
            )
        log.info(f"For the history, and which settings mattered: report {shlex.quote(str(plan.folder))}")
        require(scored, f"the best settings failed on a fresh seed: see the logs in {plan.folder / FRESH}")
        return 0
