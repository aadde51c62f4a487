"""What a run logs, keeps and tests is one and the same policy's honest score."""

import math
import shutil

import numpy as np
import pytest
from running import TINY, assert_identical, fit, last, learned, load, metrics, summary

import rollforge
from rollforge.common.digits import significant

DRAW = f"{TINY['ppo']} --data.env_id scored_envs:Draw-v0 --run.eval_episodes 3 --run.eval_every 64"
TEST = "test --run.trust scored_envs"


def test_last_gives_its_logged_score_and_best_meets_fresh_episodes_under_any_name(tmp_path, command):
    fit(tmp_path / "a", DRAW, "--run.total_steps 64")  # all policies earn the same in an episode
    scores = {}
    for name, new_name in (("best", "last"), ("last", "best")):
        shutil.copy(tmp_path / f"a/checkpoints/{name}.ckpt", f"{new_name}.ckpt")
        output = command(TEST, f"--ckpt_path {new_name}.ckpt --run.dir {name}")
        assert ("3 fresh episodes" in output) == (name == "best")
        scores[name] = summary(tmp_path / name)["eval_return"]
    assert scores["last"] == summary(tmp_path / "a")["best_eval_return"] != scores["best"]


def test_a_score_that_is_not_finite_is_never_the_best(tmp_path, monkeypatch):
    returns = iter([math.nan, 2.0, math.inf, 1.0])
    monkeypatch.setattr(rollforge.PPO, "evaluate", lambda *_: {"eval_return": next(returns)})
    fit(tmp_path, DRAW, "--run.total_steps 192 --run.stop_return 5")
    assert (summary(tmp_path)["env_steps"], summary(tmp_path)["best_eval_return"]) == (192, 2)
    assert load(tmp_path / "checkpoints/best.ckpt")["rollforge"]["env_steps"] == 64


def test_the_logged_success_counts_the_episodes_that_report_none(tmp_path):
    fit(tmp_path, DRAW, "--run.total_steps 128 --data.env_kwargs", {"success_rate": 0.3, "spread": 0})
    for row in metrics(tmp_path)[1:]:
        assert 0.1 < row["episode_success"] == pytest.approx(row["episode_return"])


def test_averaged_weights_are_those_that_are_scored(tmp_path, command):
    averaging = "--trainer.callbacks+ EMAWeightAveraging --trainer.callbacks.decay 0.5"
    fit(
        tmp_path / "a",
        TINY["ppo"],
        averaging,
        "--run.total_steps 192 --run.eval_every 64 --run.keep_every 128",
    )
    stored = load(tmp_path / "a/checkpoints/step-128.ckpt")
    assert any((x != stored["current_model_state"][key]).any() for key, x in stored["state_dict"].items())
    command("test --ckpt_path a/checkpoints/step-128.ckpt --run.dir t")
    assert summary(tmp_path / "t")["eval_return"] == metrics(tmp_path / "a")[2]["eval_return"]


@pytest.mark.parametrize("name", ["sac", "ngu"])
def test_averaging_leaves_training_alone_across_a_resume(tmp_path, command, name):
    averaging = "--trainer.callbacks+ EMAWeightAveraging --trainer.callbacks.decay 0.5"
    fit(tmp_path / "plain", TINY[name], "--run.total_steps 384 --run.eval_every 64")
    fit(tmp_path / "averaged", TINY[name], averaging, "--run.total_steps 192 --run.eval_every 64")
    command("fit --run.total_steps 384 --ckpt_path", last(tmp_path / "averaged"))
    trained = load(last(tmp_path / "averaged"))["current_model_state"]
    assert_identical(trained, load(last(tmp_path / "plain"))["state_dict"])


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_sampled_evaluation_repeats_and_leaves_training_alone(tmp_path, command, name):
    flags = [
        TINY[name],
        "--data.env_id scored_envs:Draw-v0 --data.env_kwargs",
        {"spread": 0, "per_action": 1},
    ]
    flags += ["--run.total_steps 64 --run.eval_every 32 --run.eval_episodes 4"]
    fit(tmp_path / "likeliest", *flags)
    fit(tmp_path / "sampled", *flags, "--run.eval_stochastic true")
    assert_identical(learned(tmp_path / "likeliest"), learned(tmp_path / "sampled"))
    assert summary(tmp_path / "likeliest")["eval_return_std"] < 1e-6
    assert summary(tmp_path / "sampled")["eval_return_std"] > 0.05
    command(TEST, "--run.eval_stochastic true --run.dir t --ckpt_path", last(tmp_path / "likeliest"))
    assert summary(tmp_path / "t")["eval_return"] == summary(tmp_path / "sampled")["eval_return"]


def test_a_run_is_scored_with_evaluations_own_arguments_and_small_scores_show(tmp_path, command, refusal):
    flags = [
        "--data.env_kwargs",
        {"spread": 1},
        "--data.eval_env_kwargs",
        {"spread": 0, "pay": {"a": -0.004}},
    ]
    assert "evaluation return -0.004 " in command("fit", DRAW, *flags, "--run.total_steps 64 --run.dir a")
    test = [TEST, "--ckpt_path", last(tmp_path / "a")]
    assert " -0.004000" in command(*test)
    assert "set --data.eval_env_kwargs.spread" in refusal(*test, "--data.env_kwargs.spread 2")


def test_a_score_keeps_four_digits_at_any_scale():
    values = [-0.004, -0.0, 3.14159e-9, 512.34, 805_123.4, math.nan, None, -math.inf]
    assert [*map(significant, values)] == [
        "-0.004",
        "0",
        "3.142e-09",
        "512.3",
        "805,123",
        "NaN",
        "NaN",
        "-inf",
    ]


def test_evaluate_plays_episodes_that_its_seed_chooses_and_act_can_sample(tmp_path):
    fit(tmp_path, DRAW, "--run.total_steps 64")
    first, again, other = (rollforge.evaluate(tmp_path, 3, seed, trust=["scored_envs"]) for seed in (0, 0, 1))
    assert first == again and first.lengths == [1, 1, 1] and not set(first.returns) & set(other.returns)
    assert first.scores["eval_return"] == pytest.approx(np.mean(first.returns))
    assert first.scores["eval_return"] != summary(tmp_path)["eval_return"]
    overrides = {"run.trust": "scored_envs", "data.env_kwargs.success_rate": 1}
    assert rollforge.evaluate(last(tmp_path), overrides=overrides).info == {"is_success": 1}
    with pytest.raises(rollforge.RollforgeError, match="episodes must be 1 or more"):
        rollforge.evaluate(tmp_path, 0)

    policy, seen = rollforge.load_policy(tmp_path, ["scored_envs"]), np.zeros((200, 1), np.float32)
    assert policy.act_batch(seen).std() < 1e-6 and policy.act_batch(seen, stochastic=True).std() > 0.1
    assert policy.act(seen[0], stochastic=True) != policy.act(seen[0])
