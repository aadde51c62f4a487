import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import given
from hypothesis import strategies as st

from rollforge.envs.spaces.batch import BatchSpaces
from rollforge.envs.spaces.codec import _describe_actions, flatten_observation, shape_action

LEAVES = [
    spaces.Box(-1, 2, (2, 3)),
    spaces.Box(0, 1, (), np.float64),
    spaces.Box(-2, 2, (2,), np.int32),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, 5]]),
    spaces.MultiBinary(3),
]
IMAGES = [spaces.Box(0, 255, shape, np.uint8) for shape in [(8, 9, 3), (3, 8, 9), (8, 8), (2, 8, 9, 3)]]


def nested(leaves):
    def containers(inner):
        parts = st.lists(inner, min_size=1, max_size=3)
        return parts.map(spaces.Tuple) | parts.map(lambda x: spaces.Dict(list(zip("zam", x, strict=False))))

    return st.recursive(st.sampled_from(leaves), containers, max_leaves=4)


@pytest.mark.parametrize("library", [np, torch])
@given(space=nested(LEAVES + IMAGES))
def test_a_batch_of_observations_is_flattened_as_each_alone_is(library, space):
    space.seed(0)
    rows = [space.sample() for _ in range(3)]
    batch = concatenate(space, rows, create_empty_array(space, 3))
    flat = np.asarray(BatchSpaces(space, LEAVES[0], library).flatten(batch, 3))
    np.testing.assert_allclose(flat, [flatten_observation(space, row) for row in rows], rtol=1e-6)
    assert (flat.dtype == np.uint8) == (space in IMAGES)


@pytest.mark.parametrize("library", [np, torch])
@given(space=nested(LEAVES))
def test_a_batch_of_actions_is_shaped_as_each_alone_is(library, space):
    spec, generator = _describe_actions(space), np.random.default_rng(0)
    if spec["discrete"]:
        action = generator.integers(spec["action_size"], size=3)
    else:
        action = generator.uniform(spec["action_low"], spec["action_high"], (3, spec["action_size"]))
    shaped = BatchSpaces(LEAVES[0], space, library).shape(library.asarray(action))
    shaped = torch.utils._pytree.tree_map(np.asarray, shaped)
    assert batch_space(space, 3).contains(shaped)
    np.testing.assert_equal(
        list(iterate(batch_space(space, 3), shaped)), [shape_action(space, row) for row in action]
    )
