"""The quadruped's terms, its run and its export."""

import json
import subprocess
import sys

import drive
import gymnasium as gym
import numpy as np
import onnx
import pytest
import quadrupeds
import torch
from gymnasium.utils.env_checker import check_env
from running import ROOT, TINY_PPO, TRUST, assert_identical, fit, last, learned, metrics, summary

import rollforge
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


def test_the_export_drives_plain_mujoco_as_the_policy_drives_the_task(tmp_path, command):
    robot = quadrupeds.write(tmp_path, sideways=True, tail=True, keyframe=False, floor=False, seed=3)
    robot.write_text(robot.read_text().replace('<body pos="-0.11', '<body pos="-0.15'))  # an off-centre trunk
    settings = {"model": str(robot), "physics": "published", "randomization": None, "command_chances": 1}
    settings |= {"command_x": 0.5, "command_y": -0.2, "command_yaw": 0.1}
    flags = "--run.total_steps 128 --model.learning_rate 0.01 --data.env_kwargs"
    fit(tmp_path / "a", SHORT, flags, settings | {"max_episode_steps": 5})
    for name in ("policy.onnx", "policy.pt2"):
        assert "metadata controller" in command("export --out", name, "--ckpt_path", last(tmp_path / "a"))
    (stored,), files = onnx.load("policy.onnx").metadata_props, {"controller": ""}
    torch.export.load("policy.pt2", extra_files=files)
    assert files["controller"] == stored.value and list(json.loads(stored.value)["inputs"]) == [
        "observation.sensors"
    ]

    envs, policy = (
        factory_for("rollforge/Quadruped-v0", settings).make(1),
        rollforge.load_policy(last(tmp_path / "a")),
    )
    task, w, moved = envs.runner.task, envs.runner.worlds, 0.0
    w.qpos = task.start_qpos
    task.sense(w)
    for _, readings in drive.walk("policy.onnx", str(robot), [0.5, -0.2, 0.1], seconds=0.3):
        for name, values in readings.items():
            np.testing.assert_allclose(getattr(task, name)(w)[0], values, atol=2e-3, err_msg=name)
        sensors = np.concatenate([getattr(task, name)(w)[0] for name in readings])
        action = policy.act({"sensors": sensors, "privileged": np.zeros(20)})
        moved = max(moved, abs(action).max())
        envs.step(action[None])
    assert moved > 0.05

    code = "import runpy, sys; sys.modules['rollforge'] = None; "
    code += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    arguments = [ROOT / "examples/drive.py", "policy.onnx", robot, "--seconds=0.1"]
    assert b"m/s forward" in subprocess.check_output([sys.executable, "-c", code, *arguments])
