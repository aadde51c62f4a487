"""What terms can read from the worlds, held against plain MuJoCo and against values known by hand."""

import mujoco
import numpy as np
import pytest
from lightning.pytorch import Callback
from own_tasks import puck
from running import ROOT, TINY, config, fit, metrics, summary

from rollforge import MujocoTask, RollforgeError
from rollforge.envs.factories.selection import factory_for
from rollforge.training.run import Run

STILL = np.zeros((3, 1))


@pytest.fixture
def envs():
    envs = factory_for("own_tasks:Sensing-v0", {}).make(3)
    envs.reset(0)
    return envs


def seen(envs, group, steps):
    """Return a group of the observation after each of some steps, [steps, worlds, size]."""
    return np.array([envs.spec.group(envs.step(STILL).observation, group) for _ in range(steps)])


def test_a_jacobian_is_mujocos(envs):
    envs.step(STILL)
    w, model = envs.runner.worlds, envs.runner.task.model
    envs.runner._physics.forward(np.arange(3))
    data, expected = mujoco.MjData(model), np.zeros((6, model.nv))
    for world in range(3):
        data.qpos = w.qpos[world]
        mujoco.mj_forward(model, data)
        mujoco.mj_jacSite(model, data, expected[:3], expected[3:], 0)
        np.testing.assert_allclose(w.site("tip").jacobian[world], expected, atol=1e-12)
        mujoco.mj_jacBody(model, data, expected[:3], expected[3:], 1)
        np.testing.assert_allclose(w.body("ball").jacobian[world], expected, atol=1e-12)


def test_the_floor_carries_a_resting_ball_and_not_a_raised_one(envs):
    seen(envs, "contact", 3)
    w = envs.runner.worlds
    w.qpos[0, 2] = 1
    expected = [[0, 0, 0, 0], *[[1, 0, 0, 2 * 9.81 / 100]] * 2]
    np.testing.assert_allclose(seen(envs, "contact", 1)[0], expected, atol=1e-3)
    np.testing.assert_array_equal(
        w.contact_between("floor", "ball").force, -w.contact_between("ball", "floor").force
    )
    with pytest.raises(RollforgeError, match=r"pass contacts=\[\('ball', 'sign'\)\]"):
        w.contact_between("ball", "sign")


def test_contacts_need_known_names_and_a_model_that_can_still_take_sensors():
    with pytest.raises(RollforgeError, match="'bal', which is none"):
        MujocoTask(ROOT / "examples/arm.xml", contacts=[("hand", "bal")])
    with pytest.raises(RollforgeError, match="a file or an MjSpec"):
        MujocoTask(puck(), contacts=[("puck", "world")])


def test_rays_end_at_the_first_geom_that_they_may_hit_or_at_their_limit(envs):
    rays = seen(envs, "rays", 6)  # the last is an episode's first
    np.testing.assert_allclose(rays, np.tile([1.8, 2, 5, 2, 2, 5, 2, 2, 5], (6, 3, 1)), atol=2e-3)


def test_what_an_event_moves_is_seen_at_once(envs):
    computed, asked = seen(envs, "sign", 5).T
    assert len(np.unique(asked)) > 3
    np.testing.assert_array_equal(computed, asked)


def test_a_history_keeps_each_steps_noise_starts_afresh_and_resumes(envs):
    frames = seen(envs, "steps", 8)[:, 0]
    assert frames.round().tolist()[:3] == [[0, 0, 1], [0, 1, 2], [1, 2, 3]]
    assert frames.round().tolist()[4:] == [[3, 4, 5], [0, 0, 0], [0, 0, 1], [0, 1, 2]]
    assert (frames[6, 1:] == frames[7, :2]).all() and frames[7, 1] != 1
    restored = factory_for("own_tasks:Sensing-v0", {}).make(3)
    assert restored.load_state_dict(envs.state_dict())
    np.testing.assert_array_equal(seen(restored, "steps", 2), seen(envs, "steps", 2))


def test_training_sees_the_runs_progress_and_other_worlds_see_all_of_it_spent(envs):
    class Watch(Callback):
        def on_chunk(self, algorithm, chunk):
            shares.append(algorithm.spec.group(chunk["next_observation"], "progress").unique().tolist())

    shares = []
    run = Run(config(TINY["ppo"], "--data.env_id own_tasks:Sensing-v0 --run.total_steps 256 --run.dir a"))
    run.trainer.callbacks.insert(0, Watch())
    run.train()
    assert shares == [[0], [0.25], [0.5], [0.75]]
    assert (seen(envs, "progress", 1) == 1).all()


@pytest.mark.slow
def test_the_arm_of_the_docs_learns_to_lift_its_cube(tmp_path):
    fit(tmp_path, "--config", ROOT / "examples/lift.yaml", "--run.eval_every 1e6")
    assert metrics(tmp_path)[0]["eval_success"] < 0.1 and summary(tmp_path)["eval_success"] > 0.8
