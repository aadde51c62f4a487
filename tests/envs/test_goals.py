import contextlib

import numpy as np
import pytest
import torch
from running import TINY, assert_identical, fit, last, learned, summary

from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.goals import GoalRules, RewardCheck

LINE = f"{TINY['her']} --data.env_id goal_envs:Line-v0 --model.reward_range null --data.capacity 400"


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_relabelled_steps_are_paid_by_their_own_info_and_end_at_their_own_goal(tmp_path, workers):
    data = fit(tmp_path, LINE, f"--run.total_steps 150 --data.num_workers {workers}").data
    window = data.replay.sample_windows((2000,), 2, torch.Generator())
    x, goal = (
        data.spec.group(window["next_observation"], key)[..., 0] for key in ("achieved_goal", "desired_goal")
    )
    torch.testing.assert_close(
        window["reward"], -1.0 * (x != goal) - (x > 0) * window["action"][..., 0].abs()
    )
    assert torch.equal(window["terminated"], (x == goal) | (x.abs() > 2))
    assert not (window["continues"] & window["terminated"]).any()
    assert ((x == goal) & (x.abs() < 2)).any() and ((x != goal) & (x.abs() > 2)).any()
    assert "battery" in [group.name for group in data.spec.groups]


def test_the_real_goal_does_not_end_a_step_that_has_another(tmp_path):
    data = fit(tmp_path, LINE, "--run.total_steps 150 --data.strategy episode").data
    batch = data.replay.sample((2000,), torch.Generator())
    x, goal = (
        data.spec.group(batch["next_observation"], key)[:, 0] for key in ("achieved_goal", "desired_goal")
    )
    assert ((x != goal) & (x.abs() == 2)).any()
    assert torch.equal(batch["terminated"], (x == goal) | (x.abs() > 2))


def test_stored_infos_survive_a_resume(tmp_path, command):
    fit(tmp_path / "whole", LINE, "--run.total_steps 100")
    fit(tmp_path / "cut", LINE, "--run.total_steps 50")
    command("fit --run.trust goal_envs --run.total_steps 100 --ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))


def test_nothing_is_asked_of_an_env_that_needs_no_info_and_has_no_rule_of_termination():
    rules = factory_for("goal_envs:Unfinished-v0", {}).goal_rules
    assert (rules.terminated, rules.read_info) == (None, False)


def test_a_goal_env_that_can_be_open_only_once_trains(command):
    flags = (
        "--data.env_id goal_envs:OnlyReach-v0 --data.num_envs 1 --run.eval_episodes 0 --run.total_steps 30"
    )
    assert "Finished" in command("fit", TINY["her"], flags)


@pytest.mark.parametrize(("wrong_steps", "stops"), [(2, False), (3, True)])
def test_real_steps_are_held_against_compute_reward(wrong_steps, stops):
    check = RewardCheck(GoalRules(lambda achieved, desired: -1.0 * (abs(achieved - desired)[:, 0] > 0.1)))
    achieved, old_goal, new_goal = np.zeros((9, 1)), np.zeros((9, 1)), np.ones((9, 1))
    check.compare(np.zeros(9), achieved, [new_goal, old_goal], None)  # the env moved its goal once it was met
    paid = -1.0 * (np.arange(9) < wrong_steps)
    with pytest.raises(EnvError, match="paid -1, where") if stops else contextlib.nullcontext():
        check.compare(paid, achieved, [old_goal, old_goal], None)


@pytest.mark.slow
def test_a_goal_env_that_pays_outside_the_reward_range_is_solved(tmp_path):
    fit(tmp_path, "--config her/reach --data.env_id goal_envs:PaysOne-v0")
    assert summary(tmp_path)["eval_success"] >= 0.9
