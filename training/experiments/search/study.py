"""The study that a search's workers share, and which of them works on which trial."""

import contextlib
import errno
import os
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np
import optuna
from filelock import FileLock, Timeout
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from rollforge.common.errors import RollforgeError
from rollforge.results.study import JOURNAL, STUDY_NAME, Trials, open_storage
from rollforge.training.experiments.search.space import Space

RANDOM_TRIALS = 10
"""The sampler draws this many at random, before it follows the scores."""
UNPRUNED_TRIALS = 5
"""Nothing is pruned until this many are complete."""


def _suggest(trial: optuna.Trial, space: Space) -> None:
    """Draw the trial's settings, apart from those that it has already."""
    for key, each in space.items():
        if isinstance(each, FloatDistribution):
            trial.suggest_float(key, each.low, each.high, log=each.log)
        elif isinstance(each, IntDistribution):
            trial.suggest_int(key, each.low, each.high, log=each.log)
        elif isinstance(each, CategoricalDistribution):
            trial.suggest_categorical(key, each.choices)


def _require_locks(lock: FileLock) -> None:
    try:
        with lock:
            pass
    except OSError as error:
        if error.errno != errno.ENOSYS:
            raise
        raise RollforgeError(
            f"a search needs file locks, which the file system of {Path(lock.lock_file).parent} does not "
            "have: choose a folder on another one"
        ) from error


class Study:
    """A worker holds a lock on its trial, which ends with its process. So a trial that is running and
    unlocked was cut short, and is the next that any worker takes.

    Args:
        folder: The search's folder.
        space: What the trials draw from.
        seed: With one worker, the same seed gives the same trials, however often it is stopped.
        prune: Whether to stop a trial that falls behind the complete trials' median.
        minimize: Whether a lower score is the better one.
    """

    def __init__(
        self, folder: Path, space: Space, seed: int, prune: bool = True, minimize: bool = False
    ) -> None:
        self.folder = folder
        self._space = space
        self._seed = seed
        self._prune = prune
        # It ends with its process, unlike Optuna's own lock, which a kill leaves behind.
        self._lock = FileLock(folder / f".{JOURNAL}.lock", fallback_to_soft=False)
        _require_locks(self._lock)
        pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIALS) if prune else optuna.pruners.NopPruner()
        with self._lock:
            self._drop_torn_line()
            self._storage = open_storage(folder, self._lock)
            self._study = optuna.create_study(
                storage=self._storage,
                study_name=STUDY_NAME,
                direction="minimize" if minimize else "maximize",
                pruner=pruner,
                load_if_exists=True,
            )

    def _drop_torn_line(self) -> None:
        """A full disk or a power cut may leave one, which the next entry would be joined to."""
        path = self.folder / JOURNAL
        if path.exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)

    @property
    def trials(self) -> Trials:
        return Trials.of(self._study)

    def falls_behind(self, step: int, score: float) -> bool:
        """Whether this one score is reason to prune. Optuna's pruner would go by a trial's best so far."""
        return self._prune and self.trials.is_below_median(step, score, UNPRUNED_TRIALS)

    def folder_of(self, number: int) -> Path:
        return self.folder / "trials" / f"{number:03}"

    def _hold(self, number: int, held: contextlib.ExitStack) -> optuna.Trial | None:
        """Lock a trial, unless a worker has it."""
        self.folder_of(number).mkdir(parents=True, exist_ok=True)
        try:
            held.enter_context(FileLock(self.folder_of(number) / ".lock", blocking=False))
        except Timeout:
            return None
        study = self._storage.get_study_id_from_name(STUDY_NAME)
        return optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study, number))

    def _take(self, total: int, held: contextlib.ExitStack) -> optuna.Trial | None:
        trials = self.trials
        for number in [*(each.number for each in trials.having("running")), len(trials.all)]:
            self._study.sampler = optuna.samplers.TPESampler(
                seed=int(np.random.SeedSequence([self._seed, number]).generate_state(1)[0]),
                n_startup_trials=RANDOM_TRIALS,
                multivariate=True,
                constant_liar=True,  # keeps workers away from each other's settings
            )
            if number == len(trials.all):
                if number >= total:
                    break
                self._study.ask()
            if trial := self._hold(number, held):
                _suggest(trial, self._space)
                return trial
        return None

    def work(self, total: int) -> Generator[optuna.Trial, None, None]:
        """Yield trials until there are `total`. Each is the caller's until it asks for the next."""
        while True:
            with contextlib.ExitStack() as held:
                with self._lock:
                    trial = self._take(total, held)
                if trial is None:
                    return
                yield trial

    @contextlib.contextmanager
    def abandoned(self) -> Iterator[list[optuna.Trial]]:
        """Hold the running trials that no worker has."""
        with self._lock, contextlib.ExitStack() as held:
            found = [self._hold(each.number, held) for each in self.trials.having("running")]
            yield [trial for trial in found if trial]

    def end(self, trial: optuna.Trial, score: float | None = None) -> None:
        """End a trial with its score, or without one as pruned."""
        with self._lock:
            self._study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)

    def fail(self, trial: optuna.Trial, cause: str) -> None:
        """Count a trial as bad. The sampler would ignore one in the state FAIL, and try its like again."""
        trial.set_user_attr("failure", cause)
        self.end(trial)
