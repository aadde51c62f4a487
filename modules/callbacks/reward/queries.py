"""When a run asks its teacher, and about which clips."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import log, require, require_positive
from rollforge.common.seeds import generator_for, seed_for
from rollforge.modules.callbacks.reward.clips import Clip, cut_into_clips, rollout_in_fresh_envs
from rollforge.modules.callbacks.reward.rounds import (
    Round,
    read_clips,
    read_labels,
    write_clips,
    write_labels,
)
from rollforge.modules.callbacks.reward.teachers import Question, Teacher
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.schedules import crossed

FOLDER = "rankings"

MemberReturns = Callable[[list[Clip]], Tensor]
"""Returns each member's sum of rewards for each clip, [members, clips]."""


@dataclass
class Queries:
    """What a teacher is asked. A label is one clip's score, and a round's clips are ranked together.

    Args:
        labels: The most clips that are asked about in the whole run.
        per_round: Clips in a round.
        every: Env steps between rounds. The first round comes at the start.
        clip_steps: Env steps in a clip. One that ends its episode may be shorter.
        candidates: Clips that are played for each one that is asked about, at least.
        updates_per_label: Gradient steps of the reward model for each score that comes.
        max_unanswered: No further round is asked while this many have no score at all.
    """

    labels: int = 300
    per_round: int = 20
    every: int = 10_000
    clip_steps: int = 25
    candidates: int = 3
    updates_per_label: int = 5
    max_unanswered: int = 2

    def __post_init__(self) -> None:
        require_positive(**{f"queries.{name}": value for name, value in vars(self).items()})
        require(min(self.labels, self.per_round) > 1, "queries.labels and per_round must be at least 2")


def highest_disagreement(returns: Tensor, count: int) -> list[int]:
    """Return the clips on whose place the members differ most, given their returns, [members, clips]."""
    standing = (returns - returns.mean(1, keepdim=True)) / (returns.std(1, keepdim=True) + 1e-8)
    return standing.std(0).argsort(descending=True, stable=True)[:count].tolist()


class PreferenceQuerier:
    """Asks for rankings, and keeps the answers both in its state and in the run folder.

    The folder may be ahead of a checkpoint. A resumed run takes such a round from there when its turn
    comes again, so that no label is lost or asked for twice.
    """

    def __init__(self, teacher: Teacher | None, queries: Queries) -> None:
        self.teacher = teacher
        self.queries = queries
        self.rounds: list[Round] = []
        self.folder = Path(FOLDER)
        self._is_open = False

    @property
    def asked(self) -> int:
        return sum(len(each.clips) for each in self.rounds)

    @property
    def answered(self) -> int:
        return len(self.scored_clips())

    def scored_clips(self) -> set[tuple[int, str]]:
        """Return the round and the name of each clip that has a score."""
        return {(index, name) for index, each in enumerate(self.rounds) for name in each.scores}

    @property
    def is_being_answered(self) -> bool:
        """Whether there are labels left to ask for, and the teacher keeps up."""
        keeps_up = sum(not each.scores for each in self.rounds) < self.queries.max_unanswered
        return self.teacher is not None and keeps_up and self.queries.labels - self.asked > 1

    @property
    def remedy(self) -> str:
        """How to have more of the policy's behaviour ranked."""
        if self.teacher is None:
            return "set trainer.callbacks.teacher, for example to PersonTeacher"
        if any(not each.scores for each in self.rounds):
            return f"give scores to the clips that wait in {self.folder}"
        return "raise queries.labels, and choose queries.every so that the rounds last as long as the run"

    def report(self) -> dict[str, int]:
        """Return the entries for `summary.json`."""
        if self.teacher and self.asked > self.answered:
            log.info(
                f"{self.asked - self.answered} clips in {self.folder} have no score. Scores that come later "
                "are taken if the run is resumed with a higher --run.total_steps."
            )
        played = sum(each.played_steps for each in self.rounds)
        figures = {
            "reward_labels": self.answered,
            "reward_labels_asked": self.asked,
            "reward_query_steps": played,
        }
        return figures if self.rounds else {}

    def _open(self, algorithm: Algorithm) -> None:
        """Find the folder. A run that goes on in a new one brings its rounds along."""
        trainer = algorithm.trainer
        self.folder = Path(trainer.default_root_dir) / FOLDER
        self._envs = algorithm.data.factory
        if trainer.ckpt_path:
            earlier = Path(trainer.ckpt_path).absolute().parent.parent / FOLDER
            for index in range(len(self.rounds)):
                here = self.folder / _round_name(index)
                if (earlier / here.name).is_dir() and not here.exists():
                    shutil.copytree(earlier / here.name, here)

    def step(self, algorithm: Algorithm, member_returns: MemberReturns) -> int:
        """Ask a round if one is due, and collect answers. Return how many scores are new or have changed."""
        if self.teacher is None:
            return 0
        news = None
        if ranks.rank() == 0:
            known, opening, self._is_open = len(self.rounds), not self._is_open, True
            if opening:
                self._open(algorithm)
            changed = sum(self._collect(index, opening) for index in range(known))
            if self._is_due(algorithm.data.steps_before_chunk):
                folder = self.folder / _round_name(known)
                self.rounds.append(read_clips(folder) or self._new_round(algorithm, member_returns))
                changed += self._collect(known, opening=True)
            if changed or len(self.rounds) > known:
                news = changed, self.state_dict() if ranks.world_size() > 1 else None
        if not (news := ranks.gather(news)[0]):
            return 0
        if ranks.rank() and news[1]:
            self.load_state_dict(news[1])
        return news[0]

    def _is_due(self, env_steps: int) -> bool:
        in_turn = not self.rounds or crossed(self.queries.every, self.rounds[-1].asked_at, env_steps)
        return in_turn and self.is_being_answered

    def _question(self, index: int) -> Question:
        folder = self.folder / _round_name(index)
        return Question(self.rounds[index].clips, folder, seed_for("teacher", index), self._envs)

    def _collect(self, index: int, opening: bool) -> int:
        """Take a round's answers. On `opening`, take those in its folder, or else put it to the teacher."""
        assert self.teacher is not None
        asked, question, changed = self.rounds[index], self._question(index), 0
        stored = read_labels(question.folder) if opening else {}
        if stored is None:
            write_clips(question.folder, asked)
        elif opening:  # the folder is never behind the checkpoint, so what it lacks has been withdrawn
            changed += asked.take(dict.fromkeys(asked.scores) | dict(stored))
        if stored is None and not asked.scores:
            changed += asked.take(self.teacher.ask(question))
        changed += asked.take(self.teacher.poll(question))
        if changed or stored is None:
            write_labels(question.folder, asked.scores)
        return changed

    def _new_round(self, algorithm: Algorithm, member_returns: MemberReturns) -> Round:
        """Choose fresh clips where the members disagree, and a few older ones that tie the rounds together.

        Scores count only within a round. Without older clips, a habit that all of a round's clips share
        would never be seen to be worse than what came before it.
        """
        queries, generator = self.queries, generator_for("clips", len(self.rounds))
        count = min(queries.per_round, queries.labels - self.asked)
        fresh, played = self._play(algorithm, queries.candidates * count)
        spares = _shuffled(self.rounds[-1].spares if self.rounds else [], generator)
        older = max(1, count // 4)
        chosen, spares = spares[:older], spares[older:]
        disputed = highest_disagreement(member_returns(fresh), count - len(chosen))
        chosen += [fresh[index] for index in disputed]
        rest = _shuffled([clip for index, clip in enumerate(fresh) if index not in disputed], generator)
        if self.rounds:
            self.rounds[-1].spares = []
        width = max(2, len(str(count)))
        clips = {f"clip-{i:0{width}d}": clip for i, clip in enumerate(_shuffled(chosen, generator), 1)}
        return Round(algorithm.data.steps_before_chunk, played, clips, spares + rest[: 2 * older])

    def _play(self, algorithm: Algorithm, count: int) -> tuple[list[Clip], int]:
        """Return at least `count` clips of the policy, and the env steps that they took."""
        clips: list[Clip] = []
        seed, played = seed_for("query episodes", len(self.rounds)), 0
        while len(clips) < count:
            episodes = rollout_in_fresh_envs(algorithm, min(count, algorithm.data.num_eval_envs), seed)
            for env, episode in enumerate(episodes):
                clips += cut_into_clips(episode, self.queries.clip_steps, seed + env, env)
            seed, played = seed + len(episodes), played + sum(map(len, episodes))
        return clips, played

    def state_dict(self) -> list[dict[str, Any]]:
        return [each.state_dict() for each in self.rounds]

    def load_state_dict(self, state: list[dict[str, Any]]) -> None:
        self.rounds = [*map(Round.from_state_dict, state)]


def _round_name(index: int) -> str:
    return f"round-{index + 1:03d}"


def _shuffled(clips: list[Clip], generator: torch.Generator) -> list[Clip]:
    return [clips[index] for index in torch.randperm(len(clips), generator=generator).tolist()]
