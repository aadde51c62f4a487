"""MuJoCo Warp against C MuJoCo. Its kernels take minutes to compile. `make gpu-check` runs this on a GPU."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from running import ROOT, TINY_PPO, TRUST, assert_identical, fit, last, learned, metrics, summary

from rollforge import RollforgeError
from rollforge.common.errors import Stopped
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for

DEVICE = os.environ.get("ROLLFORGE_CHECK_DEVICE", "cpu")
QUADRUPED = "rollforge/Quadruped-v0"
SHORT = f"--config ppo/quadruped {TINY_PPO} --data.chunk_steps 16 --run.threads 1 --run.eval_every null"
SHORT += " --data.env_kwargs.backend warp --data.env_kwargs.max_episode_steps 10 --run.total_steps 96"
EVERYTHING = {"mass": [0.5, 2], "payload": [0, 1], "center_of_mass": [-0.02, 0.02], "friction": [0.01, 0.1]}
EVERYTHING |= {"gains": [0.5, 1.5], "push": 0.05, "push_seconds": 0.3}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("warp")]


def on(backend, env_id, count, **settings):
    return factory_for(env_id, {"backend": backend, **settings}).make(count, Resources(device=DEVICE))


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("own_tasks:Puck-v0", {"gravity": -9.81, "randomization": EVERYTHING}),
        ("arm:ArmReach-v0", {"max_episode_steps": 8, "randomization": {"mass": [0.5, 2], "gains": [0.5, 1]}}),
        (QUADRUPED, {"max_episode_steps": 8, "randomization": {"push_seconds": 0.1}}),
        ("own_tasks:Sensing-v0", {}),
        ("rollforge/Biped-v0", {"max_episode_steps": 8}),
    ],
    ids=["puck", "arm", "quadruped", "sensing", "biped"],
)
def test_a_task_gives_what_it_gives_on_c_mujoco_across_resets(env_id, settings):
    ours, oracle = (on(backend, env_id, 3, **settings) for backend in ("warp", "cpu"))
    assert "Warp" in ours.backend and "Warp" not in oracle.backend
    np.testing.assert_allclose(ours.reset(4), oracle.reset(4), atol=1e-5)
    endings = 0
    for action in np.random.default_rng(0).uniform(-0.5, 0.5, (20, 3, ours.spec.action_size)):
        step, expected = ours.step(action), oracle.step(action)
        for name in ("next_observation", "reward", "terminated", "truncated", "observation"):
            np.testing.assert_allclose(getattr(step, name), getattr(expected, name), atol=2e-3, err_msg=name)
        for name, values in expected.info.items():
            np.testing.assert_allclose(step.info[name], values, atol=2e-3, err_msg=name)
        endings += (step.terminated | step.truncated).sum()
    assert endings >= 6


def test_on_rough_ground_a_robot_starts_and_stands_where_it_does_on_c_mujoco():
    """The two make other contacts with a height field, so their steps agree only roughly."""
    ours, oracle = (on(backend, QUADRUPED, 3, terrain="rough") for backend in ("warp", "cpu"))
    np.testing.assert_allclose(ours.reset(4), oracle.reset(4), atol=1e-3)
    for _ in range(15):
        step, _ = ours.step(np.zeros((3, 12))), oracle.step(np.zeros((3, 12)))
        assert not step.terminated.any()
    np.testing.assert_allclose(
        ours.runner.worlds.qpos[:, :3].cpu(), oracle.runner.worlds.qpos[:, :3], atol=0.03
    )


@pytest.mark.parametrize("speed", [np.nan, 1e20])
def test_a_diverged_world_starts_again_and_the_others_go_on(speed):
    envs, untouched = (on("warp", QUADRUPED, 3) for _ in range(2))
    envs.reset(0), untouched.reset(0)
    envs.runner.worlds.qvel[1, 0] = speed
    for diverged in (True, False):
        step, expected = envs.step(np.zeros((3, 12))), untouched.step(np.zeros((3, 12)))
        assert step.info["diverged"].tolist() == step.terminated.tolist() == [False, diverged, False]
        assert abs(step.next_observation).max() < 20 and (step.reward[1] == 0) == diverged
        np.testing.assert_array_equal(step.observation[::2], expected.observation[::2])


def test_a_solver_that_it_lacks_is_refused(tmp_path):
    text = (ROOT / "envs/tasks/legged/terrier.xml").read_text()
    (tmp_path / "a.xml").write_text(text.replace("<compiler", '<option solver="PGS"/><compiler'))
    with pytest.raises(RollforgeError, match=r"MuJoCo Warp cannot simulate this model.*PGS"):
        on("warp", QUADRUPED, 1, model="a.xml", physics="published")


def test_a_run_resumes_exactly_and_goes_on_on_c_mujoco(tmp_path, monkeypatch, command):
    flags = f"{SHORT} --trainer.accelerator {DEVICE} --model.compile {str(DEVICE != 'cpu').lower()}"
    fit(tmp_path / "whole", flags)
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:30:0")
    with pytest.raises(Stopped):
        fit(tmp_path / "cut", flags, "--trainer.callbacks+ probes.Signal")
    monkeypatch.delenv("TEST_SIGNAL")
    fit(None, TRUST, "--ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    assert metrics(tmp_path / "cut")[-1] == metrics(tmp_path / "whole")[-1]
    on_c = "--data.env_kwargs.backend cpu --run.total_steps 128"
    assert "new episodes start" not in command("fit", TRUST, on_c, "--ckpt_path", last(tmp_path / "cut"))
    assert summary(tmp_path / "cut")["env_steps"] == 128


@pytest.mark.parametrize(
    "task",
    ["", "--data.env_id rollforge/Biped-v0 --data.env_kwargs.terrain rough"],
    ids=["quadruped", "biped"],
)
def test_on_the_pretend_device_no_step_makes_the_host_wait(tmp_path, task):
    code = """if True:
        import far, runpy
        from rollforge.envs.mujoco.warp import WarpPhysics, wp
        WarpPhysics._view = lambda self, array: far.Far(wp.to_torch(array))
        runpy.run_module("far_runs")"""
    job = {
        "arguments": ["fit", *SHORT.split(), *task.split()],
        "folder": str(tmp_path),
        "signal": "",
        "free_bytes": 2**34,
    }
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=json.dumps(job), text=True, env=environment
    )
    result = json.loads(output.splitlines()[-1])
    assert result["status"] == 0 and result["envs"] == "far", result["output"]
