import math

import gymnasium as gym
import pytest
from running import TINY, assert_identical, config, fit, last

from rollforge.training.run import Run


@pytest.mark.parametrize(
    ("algorithm", "flag", "ending", "value"),
    [
        ("ppo", "--model.initial_log_std 0.5", "log_std", 0.5),
        ("sac", "--model.temperature 5", "log_temperature", math.log(5)),
    ],
)
def test_a_first_value_wins_over_the_taken_weight_and_leaves_the_rest(
    tmp_path, algorithm, flag, ending, value
):
    trained = fit(tmp_path / "a", TINY[algorithm], "--run.total_steps 64").model.state_dict()
    plain, changed = (
        Run(config(TINY[algorithm], "--run.init_from", last(tmp_path / "a"), extra)).model.state_dict()
        for extra in ("", flag)
    )
    (name,) = [key for key in trained if key.endswith(ending)]
    assert_identical(plain.pop(name), trained[name])
    assert changed.pop(name).item() == pytest.approx(value)
    assert_identical(changed, plain)


def test_a_setting_that_would_start_whole_networks_is_refused(tmp_path, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    line = ["fit", TINY["ppo"], "--model.orthogonal_init false --run.init_from", last(tmp_path / "a")]
    assert "model.orthogonal_init does not apply with run.init_from" in refusal(*line)


def test_weights_that_do_not_fit_are_refused_with_the_setting_that_differs(tmp_path, refusal):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    line = ["fit", TINY["ppo"], "--model.hidden_sizes [5] --run.init_from", last(tmp_path / "a")]
    assert "in this run: that run has another model.hidden_sizes" in refusal(*line)


class Paying(gym.RewardWrapper):
    def __init__(self, env, unit):
        super().__init__(env)
        self.unit = unit

    def reward(self, reward):
        return self.unit * reward


for name in ("CartPole", "Pendulum"):
    gym.register(f"Paying{name}-v0", lambda unit, name=name: Paying(gym.make(f"{name}-v1"), unit))


@pytest.mark.parametrize("way", ["--run.init_from", "--ckpt_path"])
@pytest.mark.parametrize(
    ("algorithm", "env", "statistic"),
    [
        ("ppo", "Pendulum", "returns.largest_return"),
        ("sac", "Pendulum", "return_scale.largest_return"),
        ("r2d2", "CartPole", "reward_normalizer.high"),
    ],
)
def test_the_scale_of_rewards_is_kept_only_on_the_same_task(tmp_path, way, algorithm, env, statistic):
    flags = f"{TINY[algorithm]} --data.env_id Paying{env}-v0 --data.env_kwargs.unit 1"
    flags += " --model.normalize_rewards true" * (algorithm != "ppo")
    first = fit(tmp_path / "a", flags, "--run.total_steps 128").model.state_dict()[statistic]
    going_on = [flags, way, last(tmp_path / "a"), "--run.total_steps 256"]
    if way == "--run.init_from":
        assert Run(config(*going_on)).model.state_dict()[statistic] == first
    smaller = fit(tmp_path / "b", *going_on, "--data.env_kwargs.unit 1e-6").model.state_dict()[statistic]
    assert 1e-7 < smaller / first < 1e-5
