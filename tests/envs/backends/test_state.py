import collections
import random

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollforge.envs.backends.state import from_plain, to_plain

DTYPES = st.sampled_from([bool, np.uint8, np.int64, np.float32, np.float64])
LEAVES = st.none() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False)
LEAVES |= arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=2))
LEAVES |= DTYPES.map(np.dtype).flatmap(arrays.from_dtype)


def containers(inner):
    lists, keys = st.lists(inner, max_size=3), st.text() | st.tuples(st.integers())
    queues = lists.map(lambda each: collections.deque(each, 5))
    return lists | lists.map(tuple) | queues | st.dictionaries(keys, inner, max_size=3)


@given(st.recursive(LEAVES, containers, max_leaves=6))
def test_a_state_comes_back_with_its_values_and_types(state):
    assert repr(from_plain(to_plain(state))) == repr(state)


def test_generators_go_on_where_they_were_and_tensors_are_copies():
    state = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3), torch.Generator()]
    state[1].normal()  # which leaves a second normal number in store
    plain = to_plain([*state, tensor := torch.ones(2)])
    tensor += 1
    *restored, ones = from_plain(plain)

    def draws(own, legacy, python, torchs):
        return own.normal(), legacy.normal(), python.random(), torch.rand((), generator=torchs).item()

    assert draws(*restored) == draws(*state) and ones.tolist() == [1, 1]
