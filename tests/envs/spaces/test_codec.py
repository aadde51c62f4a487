import numpy as np
import pytest
from gymnasium import spaces

from rollforge.envs.base import EnvError
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import describe_spaces

TWO = spaces.Discrete(2)


def spec_of(observations=TWO, actions=TWO):
    return describe_spaces(observations, actions)


@pytest.mark.parametrize(
    ("shape", "channels", "axes"),
    [
        ((64, 48, 3), 3, (2, 0, 1)),
        ((3, 64, 48), 3, (0, 1, 2)),
        ((64, 48), 1, (0, 1)),
        ((2, 64, 48, 3), 6, (0, 3, 1, 2)),
    ],
)
def test_images_either_way_round_become_channels_first(shape, channels, axes):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    image = space.sample()
    assert spec_of(space).image_shape == (channels, 64, 48)
    np.testing.assert_array_equal(
        Codec(space, TWO).encode_observation(image), image.transpose(axes).ravel(), strict=True
    )


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [7, 0]]), 120),
        (spaces.MultiBinary(3), 8),
        (spaces.Box(-1, 1, (2,), np.int32), 9),
        (spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Tuple([spaces.MultiBinary(1)])), 6),
    ],
)
def test_each_combination_of_discrete_choices_is_one_action(space, count):
    assert spec_of(actions=space).action_size == count
    actions = [Codec(TWO, space).decode_action(np.array(index)) for index in range(count)]
    assert all(map(space.contains, actions))
    assert len(set(map(repr, actions))) == count


def test_nested_continuous_actions_are_one_vector():
    space = spaces.Dict(arm=spaces.Box(0, 5, (2,)), grip=spaces.Box(-1, 1, ()))
    assert spec_of(actions=space).action_high == (5, 5, 1)
    action = Codec(TWO, space).decode_action(np.array([1.0, 2.0, -0.5]))
    assert (action["arm"].tolist(), action["grip"], space.contains(action)) == ([1, 2], -0.5, True)


def test_wrappers_apply_in_order_and_turn_the_batched_back_end_off():
    stack = {"wrapper": "gymnasium.wrappers.FrameStackObservation", "stack_size": 3}
    envs = factory_for("Hopper-v5", {}, ["gymnasium.wrappers.TimeAwareObservation", stack]).make(2)
    assert (envs.reset(0).shape, envs.backend) == ((2, 36), "Gymnasium, in process")


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("Nope", "cannot find the wrapper Nope"),
        ("gymnasium.spaces.Box", "not a subclass"),
        ({"wrapper": "gymnasium.wrappers.ClipReward", "max": 1}, "unexpected keyword argument 'max'"),
    ],
)
def test_a_bad_wrapper(wrapper, message):
    with pytest.raises(EnvError, match=message):
        factory_for("CartPole-v1", {}, [wrapper])
