from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.mujoco.cpu import BatchedMujoco

TASKS = ["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Swimmer-v5", "Ant-v5", "Humanoid-v5"]
OPTIONS = [
    ("Hopper-v5", {"ctrl_cost_weight": 0.01, "exclude_current_positions_from_observation": False}),
    ("Hopper-v5", {"healthy_state_range": [-3, 3], "frame_skip": 2}),
    ("Hopper-v5", {"healthy_state_range": [-0.1, 9], "healthy_angle_range": [-1, 0.05]}),
    ("Walker2d-v5", {"terminate_when_unhealthy": False, "healthy_reward": 0.5}),
    ("Ant-v5", {"include_cfrc_ext_in_observation": False, "healthy_z_range": [0.45, 0.9], "main_body": 2}),
    ("Humanoid-v5", {"include_cfrc_ext_in_observation": False, "include_cvel_in_observation": False}),
]


def random_actions(spec, rng, count):
    return (1.2 * rng.uniform(spec.action_low, spec.action_high, (count, spec.action_size))).astype(
        np.float32
    )


@pytest.mark.parametrize(("task", "options"), [(task, {}) for task in TASKS] + OPTIONS)
def test_matches_gymnasium_across_resets(task, options):
    options = {"max_episode_steps": 30, **options}
    envs = factory_for(task, options).make(3, Resources(cores=2))
    assert isinstance(envs, BatchedMujoco)
    oracles = [gym.make(task, **options) for _ in range(3)]
    rng, endings = np.random.default_rng(0), 0
    starts = [oracle.reset(seed=5 + i)[0] for i, oracle in enumerate(oracles)]
    np.testing.assert_allclose(envs.reset(5), starts, rtol=0, atol=1e-9)
    for _ in range(130):
        action = random_actions(envs.spec, rng, 3)
        step = envs.step(action)
        for i, oracle in enumerate(oracles):
            observation, reward, terminated, truncated, info = oracle.step(action[i])
            np.testing.assert_allclose(step.next_observation[i], observation, rtol=0, atol=1e-9)
            assert step.reward[i] == pytest.approx(float(reward), rel=0, abs=1e-9)
            assert (step.terminated[i], step.truncated[i]) == (terminated, truncated)
            assert step.info["x_position"][i] == info["x_position"]
            for key in {"x_velocity", *(key for key in info if key.startswith("reward_"))}:
                assert step.info[key][i] == pytest.approx(info[key], rel=0, abs=1e-9)
            low, high = envs.spec.alive_bounds
            assert terminated != ((low < observation) & (observation < high)).all()
            if terminated or truncated:
                observation, endings = oracle.reset()[0], endings + 1
            np.testing.assert_allclose(step.observation[i], observation, rtol=0, atol=1e-9)
    assert endings >= 12


@pytest.mark.parametrize("task", TASKS)
def test_restores_mid_episode_on_another_thread_count(task):
    factory, rng = factory_for(task, {"max_episode_steps": 25}), np.random.default_rng(0)
    original, restored = factory.make(3, Resources(cores=1)), factory.make(3, Resources(cores=2))
    original.reset(1)
    restored.reset(99)
    for _ in range(17):
        original.step(random_actions(factory.spec, rng, 3))
    assert restored.load_state_dict(original.state_dict())
    for _ in range(40):
        action = random_actions(factory.spec, rng, 3)
        np.testing.assert_equal(restored.step(action), original.step(action))


def test_a_copy_of_the_model_with_a_heavier_torso_is_batched_and_matches_gymnasium(tmp_path):
    text = (Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
    (tmp_path / "own.xml").write_text(text.replace('name="torso_geom"', 'name="torso_geom" density="3000"'))
    options = {"xml_file": str(tmp_path / "own.xml")}
    test_matches_gymnasium_across_resets("Hopper-v5", options)
    ours, usual = (factory_for("Hopper-v5", each).make(1) for each in (options, {}))
    assert ours.runner.task.model.body_mass[1] == pytest.approx(3 * usual.runner.task.model.body_mass[1])


def test_an_option_that_the_batch_lacks_falls_back_with_a_notice(command):
    flags = "--run.total_steps 128 --data.num_envs 1 --run.eval_episodes 1"
    output = command("fit --config ppo/hopper", flags, "--data.env_kwargs", {"camera_id": 0})
    assert "Batched MuJoCo lacks camera_id" in output
    assert "Gymnasium, in process" in output
