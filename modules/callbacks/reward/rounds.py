"""Rounds of scored clips: in memory, in their folders, and as tensors of `N` clips of up to `S` steps."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import stored_file
from rollforge.common.io.files import read_text, write_text
from rollforge.common.migrations.formats import current_version, migrate
from rollforge.modules.callbacks.reward.clips import Clip
from rollforge.modules.callbacks.reward.teachers import Scores

_CLIPS, _LABELS = "clips.pt", "labels.json"


@dataclass
class Round:
    asked_at: int
    """The run's env steps when its clips were played."""
    played_steps: int
    """The env steps that playing them took."""
    clips: dict[str, Clip]
    spares: list[Clip]
    """Clips of this round and of earlier ones that nobody has seen, and that later rounds draw on."""
    scores: dict[str, float] = field(default_factory=dict)

    def take(self, scores: Scores) -> int:
        """Add scores to those that it has, and return how many are new, have changed or are withdrawn."""
        for name, score in scores.items():
            require(name in self.clips, f"the teacher scored {name!r}, which is not one of the clips")
            is_valid = score is None or (isinstance(score, Real) and math.isfinite(score))
            require(is_valid, f"the teacher's score for {name} is {score!r}, and not a finite number")
        changed = {name: score for name, score in scores.items() if self.scores.get(name) != score}
        for name, score in changed.items():
            if score is None:
                del self.scores[name]
            else:
                self.scores[name] = float(score)
        return len(changed)

    def state_dict(self) -> dict[str, Any]:
        clips = {name: clip.state_dict() for name, clip in self.clips.items()}
        spares = [clip.state_dict() for clip in self.spares]
        return vars(self) | {"clips": clips, "spares": spares, "scores": dict(self.scores)}

    @staticmethod
    def from_state_dict(state: dict[str, Any]) -> "Round":
        clips = {name: Clip.from_state_dict(clip) for name, clip in state["clips"].items()}
        spares = [*map(Clip.from_state_dict, state["spares"])]
        return Round(state["asked_at"], state["played_steps"], clips, spares, dict(state["scores"]))


def write_clips(folder: Path, asked: Round) -> None:
    stored_file.save({"round": asked.state_dict() | {"scores": {}}}, folder / _CLIPS)


def read_clips(folder: Path) -> Round | None:
    """Return the round that a run put in a folder before it was stopped, without its scores."""
    if not (folder / _CLIPS).exists():
        return None
    return Round.from_state_dict(stored_file.load(folder / _CLIPS, "file of clips")["round"])


def write_labels(folder: Path, scores: Scores) -> None:
    """Once this file exists, even without any score, the teacher is not asked again."""
    stored = {"format": current_version("run folder"), "scores": dict(scores)}
    write_text(folder / _LABELS, json.dumps(stored, indent=2) + "\n")


def read_labels(folder: Path) -> Scores | None:
    path = folder / _LABELS
    if not path.exists():
        return None
    try:
        return dict(migrate("run folder", json.loads(read_text(path, 5)), path)["scores"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RollforgeError(f"{path} is damaged: delete it to have its clips ranked again") from error


def padded(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return clips side by side, [N, S, I], and which of the S places are inside each, [N, S]."""
    inputs, lengths = pad_sequence(list(clips), batch_first=True), torch.tensor([*map(len, clips)])
    return inputs, torch.arange(inputs.shape[1]) < lengths[:, None]


class LabelledClips:
    """Holds the clips that have a score, and another in their round to be compared with."""

    def __init__(self, rounds: Sequence[Round], inputs_of: Callable[[Clip], Tensor]) -> None:
        rows = [
            (index, each.scores[name], inputs_of(clip))
            for index, each in enumerate(rounds)
            for name, clip in each.clips.items()
            if name in each.scores and len(each.scores) > 1
        ]
        self.clips = [inputs for _, _, inputs in rows]
        self._round = torch.tensor([index for index, _, _ in rows])
        self._score = torch.tensor([score for _, score, _ in rows], dtype=torch.float64)
        self.lengths_differ = len({(index, len(x)) for index, _, x in rows}) > len(self._round.unique())
        """Whether a clip that ended early has been ranked against a longer one."""
        if rows:
            self._inputs, self._inside = padded(self.clips)

    def __len__(self) -> int:
        return len(self.clips)

    def draw(self, count: int, generator: torch.Generator) -> dict[str, Tensor]:
        """Return `count` clips of a few rounds, and what is known of each pair of them, [count, count].

        `preferred` is 1 where the row's clip is better, 0 where it is worse and 0.5 for a tie.
        """
        places = torch.randperm(int(self._round[-1]) + 1, generator=generator)[self._round]
        rows = (places + torch.rand(len(self), generator=generator)).argsort()[:count]
        score, rounds = self._score[rows], self._round[rows]
        return {
            "clips": self._inputs[rows],
            "in_clip": self._inside[rows],
            "preferred": ((score[:, None] - score).sign().float() + 1) / 2,
            "compared": (rounds[:, None] == rounds).triu(1),
        }
