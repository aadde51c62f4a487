import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for


@pytest.mark.parametrize(
    ("env_id", "size"),
    [("PongNoFrameskip-v4", {}), ("ALE/Pong-v5", {}), ("ALE/Pong-v5", {"screen_size": 42})],
)
def test_either_id_matches_gymnasiums_preprocessing(env_id, size):
    envs = factory_for(env_id, {"noop_max": 0, "repeat_action_probability": 0} | size).make(1)
    oracle = FrameStackObservation(AtariPreprocessing(gym.make("PongNoFrameskip-v4"), noop_max=0, **size), 4)
    oracle.reset(seed=0)
    np.testing.assert_equal(envs.reset(0)[0], oracle.reset()[0].ravel())
    total = 0
    for action in np.random.default_rng(0).integers(6, size=(120, 1)):
        step, (observation, reward, *_) = envs.step(action), oracle.step(action[0])
        np.testing.assert_equal((step.observation[0], step.reward[0]), (observation.ravel(), reward))
        total += abs(reward)
    assert total > 0


def test_a_game_with_sticky_actions_restores_exactly_across_resets():
    factory, rng = factory_for("ALE/MontezumaRevenge-v5", {"max_episode_steps": 50}), np.random.default_rng(0)
    original, restored = factory.make(1), factory.make(1)
    original.reset(0), restored.reset(5)
    for action in rng.integers(18, size=(30, 1)):
        original.step(action)
    assert restored.load_state_dict(original.state_dict())
    steps = [(original.step(action), restored.step(action)) for action in rng.integers(18, size=(80, 1))]
    np.testing.assert_equal(*zip(*steps, strict=True))
    assert sum(step.truncated[0] for step, _ in steps) == 2
    assert {step.info["room"][0] for step, _ in steps} == {1}
    assert len({(step.info["x"][0], step.info["y"][0]) for step, _ in steps}) > 10


def test_an_episode_is_a_whole_game_with_its_raw_score_whatever_came_before():
    envs, games = factory_for("SpaceInvadersNoFrameskip-v4", {}).make(1), []
    for _ in range(2):
        envs.reset(0)
        rewards, lives = [], set()
        while not (step := envs.step(np.array([1]))).terminated[0]:
            rewards.append(step.reward[0])
            lives.add(envs._games[0].ale.lives())
        assert lives >= {1, 2, 3}
        assert max(rewards) > 1
        games.append(rewards)
    assert games[0] == games[1]


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("ALE/Pnog-v5", {}, "did you mean ALE/Pong-v5"),
        ("ALE/Pong-v5", {"obs_type": "ram"}, "no option 'obs_type'"),
        ("ALE/Pong-v5", {"frameskip": 0}, "1 or more"),
        ("ALE/Pong-v5", {"mode": 99}, "no mode 99"),
    ],
)
def test_a_refusal(env_id, options, message):
    with pytest.raises(EnvError, match=message):
        factory_for(env_id, options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rollforge.envs.backends.atari", None)
    with pytest.raises(EnvError, match=r"pip install '.\[atari\]'"):
        factory_for("MontezumaRevengeNoFrameskip-v4", {})
