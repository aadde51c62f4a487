import io

import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rollforge.datamodules.replays.transitions import ReplayBuffer

capacities, batches = st.integers(1, 20), st.lists(st.integers(1, 30), min_size=1, max_size=5)


def fill(buffer, counts, start=0):
    for count in counts:
        buffer.extend(TensorDict({"reward": torch.arange(start, start + count)}, [count]))
        start += count
    return buffer


def contents(buffer):
    return buffer[:]["reward"].tolist()


@given(capacities, batches)
def test_holds_the_newest_rows_and_samples_only_those(capacity, counts):
    buffer, newest = fill(ReplayBuffer(capacity), counts), list(range(sum(counts)))[-capacity:]
    assert sorted(contents(buffer)) == newest
    assert set(buffer.sample((20, 30), torch.Generator())["reward"].flatten().tolist()) == set(newest)


@given(capacities, batches, batches)
def test_a_restored_buffer_goes_on_slot_for_slot(capacity, before, after):
    original, restored = fill(ReplayBuffer(capacity), before), ReplayBuffer(capacity)
    restored.load_state_dict(original.state_dict())
    assert contents(fill(restored, after, 1000)) == contents(fill(original, after, 1000))


@given(capacities, capacities, batches)
def test_another_capacity_keeps_the_newest_rows(old, new, counts):
    restored = ReplayBuffer(new)
    restored.load_state_dict(fill(ReplayBuffer(old), counts).state_dict())
    expected = [*list(range(sum(counts)))[-old:], 1000][-new:]
    assert sorted(contents(fill(restored, [1], 1000))) == expected


def test_saving_takes_only_the_filled_rows_and_copies_nothing():
    buffer = fill(ReplayBuffer(1_000_000), [100])
    state, file = buffer.state_dict(), io.BytesIO()
    assert state["rows"]["reward"].data_ptr() == buffer[:]["reward"].data_ptr()
    torch.save(state, file)
    assert file.tell() < 5_000
