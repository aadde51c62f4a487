"""A person as the teacher of a learned reward: clips to watch, and a table to fill in."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import RollforgeError, log, require
from rollforge.common.io.files import write_text
from rollforge.datamodules.demonstrations.files import RANKING
from rollforge.datamodules.demonstrations.ranking_file import read_answers
from rollforge.envs.base import Array, VectorEnv
from rollforge.modules.callbacks.reward.clips import Clip
from rollforge.modules.callbacks.reward.teachers import Question, Scores, Teacher
from rollforge.results.clip_plots import plot_clips

_OTHER_TABLES = (".csv", ".xlsx", ".xls", ".ods", ".numbers", ".tsv", ".txt")


def _frames(envs: VectorEnv, clip: Clip) -> Iterator[Array]:
    """Play a clip's episode again, and draw the clip's steps."""
    observation = envs.reset(clip.seed)
    for action in clip.lead_in:
        observation = envs.step(action[None]).observation
    for seen, action in zip(clip.observations, clip.actions, strict=True):
        require(
            np.allclose(observation[0], seen, rtol=1e-2, atol=1e-2),
            "the env does not repeat an episode from its seed and actions",
        )
        yield envs.render()
        observation = envs.step(action[None]).observation


class PersonTeacher(Teacher):
    """Writes each round's clips and a `ranking.csv`, and takes the scores whenever that file is saved."""

    def __init__(self, show: Literal["video", "plot"] = "video") -> None:
        """
        Args:
            show: A `video` of each clip, or a `plot` of its observations and actions over time. An env that
                cannot be filmed is plotted.
        """
        self.show = show
        self._stamps: dict[Path, list[tuple[str, int, int]]] = {}

    def ask(self, question: Question) -> Scores:
        path = question.folder / RANKING
        if not path.exists():  # it is written last, and may already have answers
            if not (self.show == "video" and self._film(question)):
                curves = {name: (clip.observations, clip.actions) for name, clip in question.clips.items()}
                plot_clips(question.folder, curves, question.envs.spec)
            write_text(path, "clip,score\n" + "".join(f"{name},\n" for name in question.clips))
        return {}

    def _film(self, question: Question) -> bool:
        try:
            from rollforge.results.video import write_video

            for name, clip in question.clips.items():
                with (
                    isolate_rng(include_cuda=False),
                    contextlib.closing(question.envs.make_filmed(clip.env)) as envs,
                ):
                    write_video(question.folder / f"{name}.mp4", _frames(envs, clip), envs.frame_rate, name)
        except ImportError as error:
            log.info(
                f"The clips are plots. For videos, run pip install '.[video]' in the checkout ({error})."
            )
        except Exception as error:  # an env's renderer may raise anything
            log.info(f"The clips are plots, and not videos: {error}")
        else:
            return True
        for name in question.clips:
            (question.folder / f"{name}.mp4").unlink(missing_ok=True)
        return False

    def poll(self, question: Question) -> Scores:
        path = question.folder / RANKING
        try:
            stamp = [(x.name, x.stat().st_mtime_ns, x.stat().st_size) for x in (question.folder, path)]
            if self._stamps.get(path) == stamp:
                return {}
            others = [x.name for x in question.folder.iterdir() if x.suffix.lower() in _OTHER_TABLES]
        except OSError:  # an editor may take the file away while it saves
            return {}
        is_new, self._stamps[path] = path not in self._stamps, stamp
        for name in (x for x in others if x != RANKING and x[0] not in ".~"):
            log.info(f"{question.folder / name} is not read: save the scores as {RANKING}, in CSV format.")
        try:
            scores, problems = read_answers(path, question.clips)
        except RollforgeError as error:
            scores, problems = {}, [str(error)]
            if isinstance(error.__cause__, OSError):  # such as another program's lock, which leaves no trace
                self._stamps[path] = []
        for problem in problems[:3]:
            log.info(f"{problem}. Mend it and save again: no score is lost.")
        if given := sum(score is not None for score in scores.values()):
            log.info(f"{path} has scores for {given} of {len(question.clips)} clips.")
        elif is_new and not problems:  # just asked, or still open after a resume
            log.info(
                f"{len(question.clips)} clips wait in {question.folder}. Give each a score in its {RANKING}, "
                "higher for better, and save it. The run goes on meanwhile."
            )
        return scores
