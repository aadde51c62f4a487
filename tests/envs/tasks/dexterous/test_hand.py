import gymnasium as gym
import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rollforge.envs.base import EnvError
from rollforge.envs.factories.base import Resources
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.tasks.dexterous.rotation import angle_between, yaw_quaternion

OPTIONS = {"train": ["block", "shape-001"], "max_episode_steps": 4}


@pytest.fixture(scope="module")
def factory():
    return factory_for("rollforge/Hand-v0", OPTIONS)


def test_angles_and_rewards(factory):
    rewards = factory._task.compute_reward(
        yaw_quaternion(np.zeros(2)), yaw_quaternion(np.array([0.09, 0.11]))
    )
    assert rewards.tolist() == [0, -1]
    first, second = yaw_quaternion(np.radians([179, -179]))
    assert angle_between(first, second) == pytest.approx(0.0349, abs=1e-4)
    assert angle_between(first, -first) == pytest.approx(0, abs=1e-7)
    assert angle_between(first, -first, signed=True) == pytest.approx(2 * np.pi)


def test_the_batch_has_mujocos_own_physics_and_equals_single_envs_across_resets(factory):
    envs, singles = (
        factory.make(4, Resources(2)),
        [gym.make("rollforge/Hand-v0", **OPTIONS) for _ in range(4)],
    )
    starts = [env.reset(seed=5 + i, options={"task": i % 2})[0] for i, env in enumerate(singles)]
    assert np.array_equal(envs.reset(5), list(map(factory.codec.encode_observation, starts)))
    model = envs.task.models[1]
    data = mujoco.MjData(model)
    mujoco.mj_setState(model, data, envs.states[3], mujoco.mjtState.mjSTATE_INTEGRATION)
    low, high = model.actuator_ctrlrange.T
    for t, action in enumerate(np.random.default_rng(0).uniform(-1, 1, (6, 4, 20))):
        step = envs.step(action)
        for i, env in enumerate(singles):
            observation, reward, terminated, truncated, _ = env.step(action[i])
            assert np.array_equal(factory.codec.encode_observation(observation), step.next_observation[i])
            assert (reward, terminated, truncated) == (step.reward[i], False, step.truncated[i])
            if truncated:
                assert np.array_equal(
                    factory.codec.encode_observation(env.reset(options={"task": i % 2})[0]),
                    step.observation[i],
                )
        if t < 4:
            data.ctrl[:] = (high + low) / 2 + action[3] * (high - low) / 2
            mujoco.mj_step(model, data, 20)
            assert np.array_equal(
                step.next_observation[3, :61], [*data.qpos[:24], *data.qvel, *data.qpos[24:]]
            )


def test_a_restored_batch_goes_on_bit_for_bit(factory):
    original, restored = factory.make(2), factory.make(2, Resources(2))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 2, 20))
    original.reset(0), restored.reset(9), original.step(actions[0])
    assert restored.load_state_dict(original.state_dict())
    for action in actions:
        assert np.array_equal(original.step(action).observation, restored.step(action).observation)


def test_a_diverged_simulation_is_reported(factory, tmp_path):
    envs = factory.make(2)
    envs.reset(0)
    envs.states[1][35] = 1e12
    with pytest.raises(EnvError, match="shape-001 diverged"):
        envs.step(np.zeros((2, 20)))
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", ["Hand", "Spin", "Reach"])
def test_gymnasiums_own_checker_accepts(name):
    check_env(gym.make(f"rollforge/{name}-v0").unwrapped, skip_render_check=True, skip_close_check=True)


def test_fast_physics_keeps_the_objects_mass_and_moves_the_hand_alike(factory):
    exact, fast = factory.make(2), factory_for("rollforge/Hand-v0", OPTIONS | {"physics": "fast"}).make(2)
    exact.reset(0), fast.reset(0)
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (3, 2, 20)):
        angles = [envs.step(action).next_observation[:, :24] for envs in (exact, fast)]
    assert 0 < np.sqrt(np.square(angles[0] - angles[1]).mean()) < 0.03
    models = [envs.task.models[1] for envs in (exact, fast)]
    assert models[1].opt.timestep == 0.01 and (models[0].body_mass == models[1].body_mass).all()


def test_the_measured_hand_is_told_mujocos_own_inertia_in_the_worlds_frame():
    envs = factory_for("rollforge/MeasuredHand-v0", {"train": ["shape-001"]}).make(1)
    told, model = envs.reset(0)[0], envs.task.models[0]
    data, body = mujoco.MjData(model), model.body("object")
    mujoco.mj_setState(model, data, envs.states[0], mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    axes = data.body("object").ximat.reshape(3, 3)
    expected = 100 * axes @ np.diag(body.inertia) @ axes.T / body.mass
    np.testing.assert_allclose(told[3:13], [*body.mass, *expected.ravel()], atol=1e-6)
