from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollforge import RollforgeError, TrueReturnTeacher
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.modules.callbacks.reward.clips import Clip, cut_into_clips
from rollforge.modules.callbacks.reward.queries import highest_disagreement
from rollforge.modules.callbacks.reward.rounds import LabelledClips, Round
from rollforge.modules.callbacks.reward.teachers import Question


def clips_with(returns):
    def clip(value):
        return Clip(np.full((2, 1), value, np.float32), np.zeros(2), np.array([0, value]), 0, np.zeros(0), 0)

    return {f"clip-{index}": clip(value) for index, value in enumerate(returns)}


def scores(returns, **settings):
    question = Question(clips_with(returns), Path(), 0, None)
    return np.array([*TrueReturnTeacher(**settings).ask(question).values()])


@given(st.lists(st.integers(-5, 5), min_size=2, max_size=12).map(np.array))
def test_the_scores_have_the_order_of_the_returns(returns):
    given = scores(returns)
    assert (np.sign(given[:, None] - given) == np.sign(returns[:, None] - returns)).all()


def test_near_returns_are_tied_without_chaining():
    assert scores([0.0, 0.4, 0.8, 1.2, 5.0], tie_within=0.5).tolist() == [0, 0, 1, 1, 2]


def test_mistakes_come_at_their_rate():
    returns = np.arange(2000)
    assert (scores(returns, mistakes=0.2) != returns).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("answer", [{"clip-7": 1}, {"clip-0": float("nan")}, {"clip-0": "good"}])
def test_a_teachers_nonsense_is_named(answer):
    with pytest.raises(RollforgeError, match="clip-"):
        Round(0, 0, clips_with([1, 2]), []).take(answer)


@given(st.integers(1, 30), st.integers(1, 10), st.booleans())
def test_clips_tile_an_episode_and_a_short_one_marks_its_termination(length, steps, terminated):
    counted = np.arange(length)
    episode = Demonstration("a", counted[:, None], actions=counted, terminated=terminated)
    clips = cut_into_clips(episode, steps, 0, 0)
    covered = length if terminated or length < steps else length // steps * steps
    assert np.concatenate([clip.actions for clip in clips]).tolist() == [*range(covered)]
    assert all(clip.lead_in.tolist() == [*range(clip.observations[0, 0])] for clip in clips)
    assert all(len(clip) == steps for clip in clips[:-1])


def test_disagreement_is_about_order_and_not_about_a_members_scale_or_zero():
    first = torch.tensor([0.0, 1, 2, 3, 4, 5])
    assert sorted(highest_disagreement(torch.stack([first, 100 * first[[0, 4, 2, 3, 1, 5]] + 7]), 2)) == [
        1,
        4,
    ]


def test_only_scored_clips_of_one_round_are_compared():
    rounds = [
        Round(0, 0, clips_with([1, 2, 3, 4]), [], {"clip-0": 5, "clip-1": 5, "clip-2": 9}),
        Round(0, 0, clips_with([5, 6]), [], {"clip-0": 2, "clip-1": 1}),
        Round(0, 0, clips_with([7, 8]), [], {"clip-0": 2}),
    ]
    batch = LabelledClips(rounds, lambda clip: torch.tensor(clip.observations)).draw(48, torch.Generator())
    names, found = batch["clips"][:, 0, 0].int().tolist(), {}
    for row, column in batch["compared"].nonzero().tolist():
        first, second = sorted((row, column), key=names.__getitem__)
        found[names[first], names[second]] = batch["preferred"][first, second].item()
    assert found == {(1, 2): 0.5, (1, 3): 0, (2, 3): 0, (5, 6): 1}
