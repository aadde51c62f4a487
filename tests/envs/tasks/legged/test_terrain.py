"""Rough ground, its scan and its curriculum."""

import array_api_compat.torch
import mujoco
import numpy as np
import pytest
import torch
from running import TINY_PPO, TRUST, assert_identical, fit, last, learned

from rollforge import Quadruped
from rollforge.common.errors import Stopped
from rollforge.envs.factories.selection import factory_for


def with_own_field(folder):
    heights = " ".join(map(str, np.random.default_rng(0).random(35)))
    asset = (
        f'<asset><hfield name="hills" nrow="5" ncol="7" size="3 2 0.3 0.1" elevation="{heights}"/></asset>'
    )
    geom = (
        '<geom name="hills" type="hfield" hfield="hills" pos="1 0.5 -0.1" euler="0 0 0.4" conaffinity="1"/>'
    )
    (folder / "a.xml").write_text(
        Quadruped.own_robot.read_text().replace("<worldbody>", f"{asset}<worldbody>{geom}")
    )
    return folder / "a.xml"


@pytest.mark.parametrize("is_own", [False, True])
def test_the_heights_are_those_that_mujocos_rays_find(tmp_path, is_own):
    task = Quadruped(with_own_field(tmp_path) if is_own else None, terrain="rough")
    model, data = task.model, mujoco.MjData(task.model)
    data.qpos[2] = -10
    mujoco.mj_forward(model, data)
    points = np.random.default_rng(0).uniform(-1, 1, (200, 2)) * (5 if is_own else 26)
    rays = [mujoco.mj_ray(model, data, [*x, 9], [0, 0, -1], None, True, -1, None) for x in points]
    np.testing.assert_allclose(task.ground.height_at(np, points), 9 - np.array(rays), atol=2e-3)
    assert np.ptp(rays) > 0.15 and model.nhfield == 1


def test_a_files_height_field_is_the_ground_unless_the_terrain_is_flat(tmp_path):
    kept, flat = (Quadruped(with_own_field(tmp_path), terrain=terrain) for terrain in (None, "flat"))
    assert kept.model.geom("hills").conaffinity and "height_scan" in kept.marks
    assert not flat.ground and "height_scan" not in flat.marks and "1 fixed obstacle" in "".join(flat.notes)


@pytest.mark.parametrize("robot", ["Quadruped", "Biped"])
def test_episodes_start_on_the_ground_which_gets_harder_during_a_run(robot):
    envs = factory_for(f"rollforge/{robot}-v0", {"terrain": "rough", "command_chances": 0}).make(24)
    task, steepest = envs.runner.task, []
    for progress in (0, 1):
        envs.set_progress(progress)
        envs.reset(0)
        w = envs.runner.worlds
        assert w.foot_heights.min() > -0.03 and np.median(w.foot_heights) < 0.02
        around = w.qpos[:, None, :2] + np.linspace(-2, 2, 41)[:, None] * [0, 1]
        steepest.append(abs(np.diff(task.ground.height_at(np, around))).max(1))
    assert np.median(steepest[0]) < 0.06 and 0.09 < steepest[1].max() < 0.1001
    for _ in range(10):
        assert not envs.step(np.zeros((24, 12))).terminated.any()
    assert np.median(abs(w.foot_heights)) < 0.01 and task.height_scan(w).std() > 0.02


def test_a_run_on_rough_ground_resumes_exactly_and_keeps_its_inputs_on_any_other(
    tmp_path, monkeypatch, command
):
    flags = f"--config ppo/biped {TINY_PPO} --data.env_kwargs.max_episode_steps 12 --run.threads 1"
    rough = f"{flags} --run.total_steps 192 --data.env_kwargs.terrain rough"
    fit(tmp_path / "whole", rough)
    monkeypatch.setenv("TEST_SIGNAL", "SIGTERM:100:0")
    with pytest.raises(Stopped):
        fit(tmp_path / "cut", rough, "--trainer.callbacks+ probes.Signal")
    monkeypatch.delenv("TEST_SIGNAL")
    fit(None, TRUST, "--ckpt_path", last(tmp_path / "cut"))
    assert_identical(learned(tmp_path / "cut"), learned(tmp_path / "whole"))
    fit(tmp_path / "flat", flags, "--run.total_steps 64 --data.eval_env_kwargs.terrain rough")
    for run, other in (("whole", "terrain flat"), ("whole", "height_scan zeros"), ("flat", "terrain rough")):
        assert "eval_return" in command(f"test --data.env_kwargs.{other} --ckpt_path", last(tmp_path / run))


def test_the_prior_lifts_the_feet_that_are_on_higher_ground():
    task = Quadruped(height_scan=True)
    scan = 0.1 * task.scan_points[None, :, 0]  # a slope that rises ahead
    data, heights = mujoco.MjData(task.model), []
    for action in (0, task.footing.action(np, np.zeros((1, 1)), np.zeros((1, 3)), scan)[0]):
        data.qpos = task.start_qpos
        data.qpos[task.angle_places] += task.action_scale * action
        mujoco.mj_kinematics(task.model, data)
        heights.append(data.geom_xpos[task.foot_geoms[:, 0], 2])
    ahead = task.robot.stance.ends[:, 0] - task.robot.stance.ends[:, 0].mean()
    np.testing.assert_allclose(heights[1] - heights[0], 0.08 * ahead, atol=2e-3)


def test_the_heights_are_the_same_on_tensors():
    ground, points = Quadruped(terrain="rough").ground, np.random.default_rng(0).uniform(-30, 30, (4, 50, 2))
    found = ground._make(map(torch.tensor, ground)).height_at(array_api_compat.torch, torch.tensor(points))
    np.testing.assert_allclose(found, ground.height_at(np, points), atol=1e-9)
