"""Who ranks a policy's clips."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rollforge.common.errors import require, require_fraction, require_non_negative
from rollforge.envs.factories.base import EnvFactory
from rollforge.modules.callbacks.reward.clips import Clip

Scores = Mapping[str, float | None]
"""By the clip's name. Higher is better, and only the order within a question counts. None is no score."""


@dataclass(frozen=True)
class Question:
    """One round's clips, which are to be ranked against each other."""

    clips: Mapping[str, Clip]
    folder: Path
    """The round's own folder, in which a teacher may keep files."""
    seed: int
    """For a teacher that draws random numbers."""
    envs: EnvFactory
    """For a teacher that plays the clips again."""


class Teacher(ABC):
    """Ranks clips, at once or later. It may leave any of them out. Only the first rank calls it.

    This is no `typing.Protocol`, since the parser would then refuse a class without the same annotations.
    """

    @abstractmethod
    def ask(self, question: Question) -> Scores:
        """Take a new question, and return the scores that are known at once."""

    def poll(self, question: Question) -> Scores:
        """Return the scores that have come or changed since, without waiting.

        This is called in each iteration for every question so far, also for those from before a resume.
        """
        return {}


class TrueReturnTeacher(Teacher):
    """Ranks clips by the sum of the env's own rewards, as a stand-in for a person."""

    def __init__(self, mistakes: float = 0.0, tie_within: float = 0.0) -> None:
        """
        Args:
            mistakes: The probability that a clip is given the score of another, which is drawn at random.
            tie_within: A clip is tied with the worst of a group if its return is at most this much higher.
        """
        require_fraction(mistakes=mistakes)
        require_non_negative(tie_within=tie_within)
        self.mistakes = mistakes
        self.tie_within = tie_within

    def ask(self, question: Question) -> Scores:
        rewards = [clip.rewards for clip in question.clips.values() if clip.rewards is not None]
        count, generator = len(rewards), np.random.default_rng(question.seed)
        require(count == len(question.clips), "TrueReturnTeacher needs the env's rewards, but they are NaN")
        returns = np.array([each.sum(dtype=np.float64) for each in rewards])
        scores, level, floor = np.zeros(count), 0, returns.min()
        for index in returns.argsort():
            if returns[index] > floor + self.tie_within:
                level, floor = level + 1, returns[index]
            scores[index] = level
        others = (np.arange(count) + generator.integers(1, count, count)) % count
        scores = np.where(generator.random(count) < self.mistakes, scores[others], scores)
        return dict(zip(question.clips, scores.tolist(), strict=True))
