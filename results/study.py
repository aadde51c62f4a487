"""A search's Optuna study: opening its journal, and what its trials show."""

import functools
import math
import os
import statistics
import warnings
from dataclasses import dataclass
from pathlib import Path

import optuna
from filelock import BaseFileLock
from optuna.importance import PedAnovaImportanceEvaluator
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from rollforge.common.errors import RollforgeError, require

JOURNAL, STUDY_NAME = "study.log", "search"
FEWEST_FOR_IMPORTANCE = 10


def open_storage(folder: Path, lock: BaseFileLock | None = None) -> JournalStorage:
    """Return the journal's storage. Whoever writes to it gives a `lock`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    path = folder / JOURNAL
    require(lock or path.is_file(), f"{path} is missing")
    try:
        return JournalStorage(JournalFileBackend(os.fspath(path), lock))  # type: ignore[arg-type, unused-ignore]
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise RollforgeError(f"{path} is damaged ({error})") from error


def outcome(trial: FrozenTrial) -> str:
    """Return `complete`, `pruned`, `failed` or `running`."""
    return (
        "failed" if "failure" in trial.user_attrs and trial.state.is_finished() else trial.state.name.lower()
    )


def last_score(trial: FrozenTrial) -> float:
    """Return a complete trial's score, or another's latest evaluation."""
    if trial.value is not None:
        return trial.value
    return math.nan if trial.last_step is None else trial.intermediate_values[trial.last_step]


def describe(trial: FrozenTrial) -> dict[str, str]:
    return {key: f"{x:.4g}" if isinstance(x, float) else str(x) for key, x in trial.params.items()}


@dataclass
class Trials:
    all: list[FrozenTrial]
    minimize: bool = False
    """Whether a lower score is the better one."""

    @classmethod
    def read(cls, folder: Path) -> "Trials":
        storage = open_storage(folder)
        require(storage.get_all_studies(), f"{folder / JOURNAL} is damaged: it holds no study")
        return cls.of(optuna.load_study(study_name=STUDY_NAME, storage=storage))

    @classmethod
    def of(cls, study: optuna.Study) -> "Trials":
        return cls(study.get_trials(deepcopy=False), study.direction == optuna.study.StudyDirection.MINIMIZE)

    def _merit(self, trial: FrozenTrial) -> tuple[float, float]:
        """Complete trials come first, then pruned ones by how far they got, and then those that failed."""
        reached = {"complete": math.inf, "failed": -1}.get(outcome(trial), trial.last_step or 0)
        score = -last_score(trial) if self.minimize else last_score(trial)
        return reached, score if reached >= 0 and math.isfinite(score) else -math.inf

    def is_below_median(self, step: int, score: float, fewest: int) -> bool:
        """Whether a score is worse than the complete trials' median at a step, once `fewest` have one."""
        others = [
            x.intermediate_values[step] for x in self.having("complete") if step in x.intermediate_values
        ]
        if len(others) < fewest:
            return False
        return score > statistics.median(others) if self.minimize else score < statistics.median(others)

    def having(self, kind: str) -> list[FrozenTrial]:
        return [trial for trial in self.all if outcome(trial) == kind]

    def ranked(self) -> list[FrozenTrial]:
        """Return the trials that have ended, the best first."""
        return sorted((each for each in self.all if each.state.is_finished()), key=self._merit, reverse=True)

    @property
    def best(self) -> FrozenTrial | None:
        return self.ranked()[0] if self.having("complete") else None

    def tally(self) -> str:
        """Say how the trials ended, and what pruning saved."""
        counts = {kind: len(self.having(kind)) for kind in ("complete", "pruned", "failed", "running")}
        taken = sum(trial.user_attrs.get("env_steps", 0) for trial in self.all)
        saved = sum(trial.user_attrs.get("saved_steps", 0) for trial in self.having("pruned"))
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count) or "none yet"
        return (
            f"{len(self.all)} trials: {kinds}. They took {taken:,} env steps. "
            f"Pruning saved {saved:,}, or {saved / max(1, taken + saved):.0%} of what they would have taken."
        )

    @functools.cached_property
    def importances(self) -> dict[str, float]:
        """Return each setting's share, by PED-ANOVA: how far the best trials differ from all in it.

        It is given ranks, since pruned and failed trials have no score but show which values are bad.
        """
        ranked = [trial for trial in self.ranked() if trial.params]
        if len(ranked) < FEWEST_FOR_IMPORTANCE or not self.best:
            return {}
        study = optuna.create_study(direction="minimize")
        study.add_trials(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE, params=trial.params, distributions=trial.distributions, value=rank
            )
            for rank, trial in enumerate(ranked)
        )
        evaluator = PedAnovaImportanceEvaluator(target_quantile=0.25)  # the default tenth is too few to tell
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
