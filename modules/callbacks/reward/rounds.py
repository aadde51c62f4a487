"""One round of clips with their scores, in memory and in its folder."""

import json
import math
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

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
        """Add scores to those that it has, and return how many are new or have changed."""
        for name, score in scores.items():
            require(name in self.clips, f"the teacher scored {name!r}, which is not one of the clips")
            finite = isinstance(score, Real) and math.isfinite(score)
            require(finite, f"the teacher's score for {name} is {score!r}, and not a finite number")
        changed = {name: float(score) for name, score in scores.items() if self.scores.get(name) != score}
        self.scores |= changed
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
