import sys

import pytest
import yaml
from running import TINY, last, launch, summary

ENV = """
import gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class Paid(gym.RewardWrapper):
    def __init__(self, env, wage):
        super().__init__(env)
        self.reward = lambda _: wage

gym.register("Mine-v0", PendulumEnv, max_episode_steps=7)
"""


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        ("Pendulum-v1", ["No problem", "DDPG, SAC: yes", "MBSAC: yes", "NGU: no. R2D2 needs discrete"]),
        ("rollforge/Catch-v0", ["images of (1, 24, 24)", "MBSAC: no", "NGU: yes"]),
        ("toy_envs:Robot-v0", ["Groups: arm.joints [3], arm.gripper [2]", "camera [3, 8, 10]", "SAC: yes"]),
        ("toy_envs:Unseeded-v0", ["One seed gave two results"]),
        ("toy_envs:Endless-v0", ["No episode ended"]),
    ],
)
def test_check_says_what_is_wrong_and_what_suits(command, env_id, expected):
    output = command("check --data.env_id", env_id)
    assert [part for part in expected if part not in output] == []


def test_check_fails_on_a_broken_env(refusal):
    assert "reward is NaN or infinite at step 1" in refusal("check --data.env_id toy_envs:NanPointMass-v0")
    assert "old Gym interface" in refusal("check --data.env_id toy_envs:OldStep-v0")
    assert "env_id is required" in refusal("check")


def test_an_env_and_a_wrapper_beside_the_users_config(tmp_path, monkeypatch, command, refusal):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "mon projet é"
    folder.mkdir()
    (folder / "my_robot.py").write_text(ENV)
    data = {
        "env_id": "my_robot:Mine-v0",
        "wrappers": [{"wrapper": "my_robot.Paid", "wage": 2}],
        "num_workers": 1,
    }
    (folder / "run.yaml").write_text(yaml.safe_dump({"data": {"init_args": data}}))
    command("fit", TINY["ppo"], "--run.total_steps 64 --run.dir a --config", folder / "run.yaml")
    assert summary(tmp_path / "a")["eval_return"] == 14
    assert "add --run.trust my_robot" in refusal("test --ckpt_path", last(tmp_path / "a"))
    assert "14.0000" in launch("test --run.trust my_robot --ckpt_path", last(tmp_path / "a")).stdout
