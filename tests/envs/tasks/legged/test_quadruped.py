"""The quadruped's terms and its run."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from running import TINY_PPO, TRUST, assert_identical, fit, last, learned, metrics, summary

from rollforge.common.errors import Stopped
from rollforge.envs.factories.selection import factory_for

SHORT = f"--config ppo/quadruped {TINY_PPO} --data.env_kwargs.max_episode_steps 40 --run.threads 1"


def worlds(**settings):
    envs = factory_for("rollforge/Quadruped-v0", {"randomization": None, **settings}).make(1)
    envs.reset(0)
    return envs.runner.task, envs.runner.worlds


def test_foot_lift_is_the_peak_of_the_latest_whole_swing():
    task, w = worlds()
    w.peaks, lifts = 0.0, []
    for height in (0, 0.03, 0.07, 0.02, 0, 0, 0.01, 0):
        vars(w)["sensordata"] = np.array([[height, height, 0, 0]])
        task.sense(w)
        lifts.append(task.foot_lift(w).item())
    assert lifts == pytest.approx([0, 0, 0, 0, 0.035, 0.035, 0.035, 0.005])


def test_the_gait_term_pays_2_for_a_trot_and_less_for_a_shuffle_or_the_wrong_pair():
    task, w = worlds(gait_hz=2.5, swing_height=0.08, command_x=1, command_chances=1)
    w.steps, paid = 5, []  # a quarter of a stride
    for pair in (task.foot_signs > 0, np.zeros(4, bool), task.foot_signs < 0):
        w.foot_heights, w.touching = 0.08 * pair[None], ~pair[None]
        paid.append(task.gait(w).item())
    assert paid == pytest.approx([2, 0.5, -1])


def test_a_robot_on_its_side_or_its_belly_has_fallen():
    task, w = worlds()
    for qpos, fallen in (
        ([0.3, 1, 0, 0, 0], False),
        ([0.3, 0.8, 0.6, 0, 0], True),
        ([0.1, 1, 0, 0, 0], True),
    ):
        w.qpos[0, 2:7] = qpos
        task.sense(w)
        assert (task.fallen(w).item(), task.is_success(w).item()) == (fallen, not fallen)


@pytest.mark.filterwarnings("ignore")
def test_gymnasium_makes_it_and_accepts_it():
    check_env(gym.make("rollforge/Quadruped-v0").unwrapped, skip_render_check=True)


def test_a_run_logs_each_term_and_resumes_exactly(tmp_path, monkeypatch):
    flags = f"{SHORT} --run.total_steps 256 --run.log_every 64 --data.env_kwargs.reward_weights.pose 0"
    flags += " --data.env_kwargs.randomization.push_seconds 0.2"
    fit(tmp_path / "whole", flags)
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:100:0")
    with pytest.raises(Stopped):
        fit(tmp_path / "cut", flags, "--trainer.callbacks+ probes.Signal")
    monkeypatch.delenv("TEST_SIGNAL")
    fit(None, TRUST, "--ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    logged = {key for row in metrics(tmp_path / "whole") for key in row}
    assert {"info/reward_gait", "info/reward_tilt"} <= logged and "info/reward_pose" not in logged
    assert {"velocity_error", "foot_lift", "is_success"} <= summary(tmp_path / "whole")["eval_info"].keys()
