import awkward_envs
import gymnasium as gym
import numpy as np
import pytest
from running import last

import rollforge
from rollforge.envs.factories.selection import factory_for


@pytest.mark.parametrize(
    ("env_id", "wrapper", "arguments", "shape"),
    [
        ("toy_envs:Spaces-v0", "ResizeObservation", {"shape": [32, 32]}, (32, 32, 3)),
        ("CartPole-v1", "ReshapeObservation", {"shape": [2, 2]}, (2, 2)),
        ("toy_envs:Echo-v0", "RescaleAction", {"min_action": [0, 0], "max_action": [1, 2]}, (2,)),
        ("rollforge/Reach-v0", "FilterObservation", {"filter_keys": ["observation"]}, None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_gymnasiums_wrappers_take_a_configs_lists(env_id, wrapper, arguments, shape):
    options = {"observations": "image"} if "Spaces" in env_id else {}
    factory = factory_for(env_id, options, [{"wrapper": f"gymnasium.wrappers.{wrapper}", **arguments}])
    assert factory.spaces[0].shape == shape
    assert factory.make(1).reset(0).size == factory.spec.observation_size


class Picky(gym.Wrapper):
    def __init__(self, env, wanted, value):
        super().__init__(env)
        assert type(value).__name__ == wanted


@pytest.mark.parametrize("wanted", ["list", "tuple", "ndarray"])
def test_a_wrapper_that_declares_nothing_gets_the_form_that_it_takes(monkeypatch, wanted):
    monkeypatch.setattr(awkward_envs, "Picky", Picky, raising=False)
    wrappers = [{"wrapper": "awkward_envs.Picky", "wanted": wanted, "value": [1, 2]}]
    assert factory_for("CartPole-v1", {}, wrappers).make(1).num_envs == 1


def test_tuples_and_arrays_from_python_arrive_as_they_are_and_are_stored():
    given = {"size": (3, (4, 5)), "goal": np.array([[1, 2]], np.float32), "corner": [0, 1], "names": ["a"]}
    wrapper = {"wrapper": gym.wrappers.RescaleAction, "min_action": np.zeros(1, "f"), "max_action": 1.0}
    settings = {"data.env_id": "awkward_envs:Typed-v0", "data.env_kwargs": given, "data.wrappers": [wrapper]}
    tiny = {"data.num_envs": 1, "data.chunk_steps": 8, "model.batch_size": 8, "model.epochs": 1}
    folder = rollforge.fit("ppo/pendulum", settings | tiny | {"run.total_steps": 8, "run.eval_episodes": 1})
    assert repr(awkward_envs.Typed.given) == repr(given | {"corner": (0, 1)})
    awkward_envs.Typed.given = None
    assert 0 <= rollforge.load_policy(last(folder), ["awkward_envs", "gymnasium"]).act([0.0]) <= 1
    assert repr(awkward_envs.Typed.given) == repr(given | {"corner": (0, 1)})
