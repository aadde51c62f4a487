"""What a run finds out about an env before it trains, and what it spares the env."""

import collections
import contextlib

import gymnasium as gym
import numpy as np
import pytest
from running import TINY, fit, last
from tricky_envs import Slider

import rollforge
from rollforge.datamodules.collector import Collector
from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.factories.trial import SharedSimulator
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.masks import MaskReader
from rollforge.training.trained_policy import TrainedPolicy

SHORT = f"{TINY['ppo']} --run.total_steps 64 --data.env_id"
FLAT = ["gymnasium.wrappers.FlattenObservation"]
STACK = [{"wrapper": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2}]
SYNC = {"vectorization_mode": "sync"}


def explore(options, wrappers=None, **settings):
    """Return a PPO that has sampled actions in `Doors`, which fails at a forbidden one."""
    data = rollforge.RolloutDataModule("tricky_envs:Doors-v0", options, wrappers=wrappers, **settings)
    ppo = rollforge.PPO(hidden_sizes=(4,))
    ppo.attach(data)
    with contextlib.closing(data.make_envs(2)) as envs:
        Collector(envs, 0, spec=data.spec).collect(ppo, 15)
    return ppo


@pytest.mark.parametrize(
    ("options", "wrappers"),
    [
        ({"since": 1}, None),
        ({"since": 1, **SYNC}, None),
        ({"allowed": 0, "forbidden": -np.inf}, None),
        ({"allowed": 0, "forbidden": -1e9, **SYNC}, None),
        ({"forbidden": -1}, None),
        ({"place": "observation", "allowed": 0, "forbidden": -np.inf, "since": 2}, None),
        ({"place": "observation", "allowed": 0, "forbidden": -1}, FLAT),
        ({"place": "observation"}, FLAT),
        ({"place": "observation"}, STACK + FLAT),
        (
            {"place": "observation"},
            [{"wrapper": "gymnasium.wrappers.FilterObservation", "filter_keys": ["a"]}],
        ),
        ({"place": "observation", **SYNC}, ["gymnasium.wrappers.vector.FlattenObservation"]),
    ],
)
def test_a_mask_is_obeyed_in_any_form_and_behind_any_wrapper(options, wrappers):
    assert explore(options, wrappers).spec.action_mask


def test_zeros_alone_are_read_in_the_form_of_earlier_masks():
    for earlier, allowed in (([1.0, 0.0], False), ([0.0, -np.inf], True), ([0, -1], True)):
        reader = MaskReader(gym.spaces.Discrete(2))
        assert reader.one(earlier).tolist() == [True, False]
        assert reader.one(np.zeros_like(earlier)).tolist() == [allowed] * 2


@pytest.mark.parametrize("options", [{}, SYNC])
def test_a_mask_that_comes_late_stops_the_run_before_it_is_disobeyed(options):
    with pytest.raises(EnvError, match=r"--data\.action_mask info"):
        explore(options | {"since": 3})
    explore(options | {"since": 3}, action_mask="info")


def test_a_mask_of_the_wrong_length_is_refused(refusal):
    assert "has 3 entries, but the actions have 4" in refusal(
        "fit", SHORT, "tricky_envs:Doors-v0 --data.env_kwargs", {"size": 3, "since": 1}
    )


def test_a_loaded_policy_needs_a_mask_that_its_observation_lacks():
    policy = TrainedPolicy(explore({}))
    with pytest.raises(rollforge.RollforgeError, match=r"pass info\['action_mask'\] as action_mask"):
        policy.act(np.zeros(1))
    assert policy.act_batch(np.zeros((4, 1)), action_mask=np.eye(4)).tolist() == [0, 1, 2, 3]
    flattened = TrainedPolicy(explore({"place": "observation"}, FLAT))
    assert flattened.act_batch(np.eye(5)[1:]).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("frame", [np.full((8, 8), 0.5), np.full((8, 8), 256), np.full((8, 8), -1)])
def test_pixels_that_are_no_bytes_are_refused(frame):
    codec = Codec(gym.spaces.Box(0, 255, (8, 8), np.uint8), gym.spaces.Discrete(2))
    with pytest.raises(Exception, match="but its space is uint8"):
        codec.encode_observation(frame)


@pytest.mark.parametrize("options", [{}, {"noise": 1e-4}, SYNC])
def test_envs_that_share_a_simulator_are_found(options):
    with pytest.raises(SharedSimulator):
        factory_for("tricky_envs:Slider-v0", options | {"shared": True}).try_two()


@pytest.mark.parametrize("options", [{}, {"noise": 1.0}, {"days": 2}, {"days": 3}])
def test_noise_and_a_cycle_of_episodes_are_not_taken_for_sharing(options):
    factory_for("tricky_envs:Slider-v0", options).try_two()


@pytest.mark.slow
def test_envs_that_share_a_simulator_train_in_a_process_each(tmp_path, refusal):
    flags = f"{SHORT} tricky_envs:Slider-v0 --data.env_kwargs.shared true"
    assert "--data.num_workers 2 gives each" in refusal("fit", flags, "--data.num_workers 1")
    fit(tmp_path / "a", flags, "--data.num_workers 2")


@pytest.mark.parametrize(("env", "part"), [("Frozen", "NormalizeObservation"), ("Fitted", "ObservationNorm")])
@pytest.mark.parametrize("fitted", [False, True])
def test_statistics_that_each_env_fits_for_itself_are_found(env, part, fitted):
    factory = factory_for(f"tricky_envs:{env}-v0", {"fitted": fitted})
    assert factory.running_normalizer_name == (part if fitted else "")


def test_a_single_env_is_stepped_only_to_train_and_never_to_load_its_policy(tmp_path):
    Slider.calls.clear()
    fit(tmp_path, SHORT, "tricky_envs:Slider-v0 --data.num_envs 1 --run.eval_episodes 0")
    assert collections.Counter(Slider.calls) == {"make": 2, "reset": 9, "step": 64}
    Slider.calls.clear()
    policy = rollforge.load_policy(tmp_path, ["tricky_envs"])
    assert Slider.calls == ["make"]
    assert policy.act([0.5]) == rollforge.load_policy(last(tmp_path), ["tricky_envs"]).act([0.5])
