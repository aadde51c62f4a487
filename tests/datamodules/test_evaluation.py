import math

import numpy as np
import pytest

from rollforge import RollforgeError, RolloutDataModule
from rollforge.datamodules.collector import Collector
from rollforge.datamodules.episodes import play_episodes
from rollforge.datamodules.evaluation import EvalSettings
from rollforge.envs.factories.selection import factory_for


class Still:
    def __init__(self, discrete=False):
        self.action = np.zeros((), int) if discrete else np.zeros(1, np.float32)

    def act(self, inputs, memory, explore):
        return {"env_action": np.stack([self.action] * len(inputs["observation"]))}


def test_each_env_plays_an_equal_share():
    collector = Collector(factory_for("toy_envs:Uneven-v0", {}).make(2), seed=0)
    episodes, _ = play_episodes(collector, Still(), count=10, max_steps=1000, seed=0)
    assert sorted(episode["length"] for episode in episodes) == [1] * 5 + [100] * 5


def test_a_long_episode_is_played_whole():
    scores = RolloutDataModule("toy_envs:Endless-v0", {"terminate_at": 10_050}).evaluate(Still(), episodes=1)
    assert scores["eval_return"] == 10_050 and "eval_cut" not in scores


def test_endless_episodes_are_cut_and_marked_and_are_as_many_as_were_asked_for():
    data = RolloutDataModule("toy_envs:Uneven-v0", num_eval_envs=2)
    data.evaluator.settings = EvalSettings(max_steps=20)
    result = data.evaluator.play(Still(), 6)
    assert sorted(zip(result.lengths, result.cut, strict=True)) == [(1, False)] * 3 + [(20, True)] * 3
    assert result.scores["eval_cut"] == 0.5


@pytest.mark.parametrize("num_eval_envs", [1, 3])
@pytest.mark.parametrize("days", [{}, {"noise": 1.0}, {"moves_on": "step"}, {"rewinds": True}], ids=str)
def test_an_env_that_takes_its_episodes_in_turn_plays_the_same_distinct_ones(days, num_eval_envs):
    data = RolloutDataModule("scored_envs:Days-v0", days, num_eval_envs=num_eval_envs)
    for _ in range(2):
        assert data.evaluator.play(Still(discrete=True), 5).returns == [0, 1, 2, 3, 4]


def test_used_episodes_are_passed_over_where_no_seed_gives_others():
    data = RolloutDataModule("scored_envs:Days-v0")
    data.evaluator.settings = EvalSettings(used_episodes=5)
    assert data.evaluator.play(Still(discrete=True), 3).returns == [5, 6, 7]


@pytest.mark.parametrize("env_id", ["scored_envs:Draw-v0", "toy_envs:Counter-v0"])
def test_an_env_that_follows_its_seed_is_played_side_by_side_and_kept(env_id):
    evaluator = RolloutDataModule(env_id).evaluator
    first, envs = evaluator.play(Still(), 4), evaluator._envs
    assert evaluator.play(Still(), 4) == first
    assert evaluator._envs is envs and envs.num_envs == 4


def test_two_envs_are_enough_to_show_that_an_env_follows_its_seed(monkeypatch):
    data = RolloutDataModule("scored_envs:Draw-v0")
    make, counts = data.make_envs, []
    monkeypatch.setattr(data, "make_envs", lambda count, held_out: counts.append(count) or make(count))
    data.evaluate(Still(), episodes=10)
    assert counts == [2, 10]


@pytest.mark.parametrize(("length", "success"), [(3, 1.0), (4, 0.0)])
def test_success_is_read_at_the_last_step(length, success):
    data = RolloutDataModule("toy_envs:Counter-v0", {"terminate_at": length})
    assert data.evaluate(Still(), episodes=3)["eval_success"] == success


def test_an_episode_that_reports_no_success_has_failed():
    data = RolloutDataModule("scored_envs:Draw-v0", {"success_rate": 0.3, "spread": 0})
    scores = data.evaluate(Still(), episodes=50)
    assert 0.1 < scores["eval_success"] == scores["eval_return"] < 0.5


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_nan_is_named_and_leaves_no_return(field, monkeypatch):
    notices = []
    monkeypatch.setattr("rollforge.datamodules.episodes.log.warning", notices.append)
    data = RolloutDataModule("toy_envs:Counter-v0", {"fault": field, "fault_at": 2}, num_eval_envs=1)
    spoilt, whole = data.evaluator.play(Still(), 2).returns
    assert math.isnan(spoilt) and whole == 5
    assert f"NaN or infinite {field}" in notices[0]


def test_evaluations_own_arguments_are_laid_over_those_of_training():
    training = {"pay": {"wage": 20, "fee": -1}, "spread": 0}
    data = RolloutDataModule("scored_envs:Draw-v0", training, eval_env_kwargs={"pay": {"wage": 25}})
    assert data.evaluate(Still(), episodes=2)["eval_return"] == 24
    envs = data.make_envs(1)
    envs.reset(0)
    assert envs.step(np.zeros((1, 1))).reward.tolist() == [19]


def test_evaluations_own_arguments_cannot_change_the_spaces():
    with pytest.raises(RollforgeError, match="eval_env_kwargs changes the env's observations"):
        RolloutDataModule("scored_envs:Draw-v0", eval_env_kwargs={"size": 2}).check()
