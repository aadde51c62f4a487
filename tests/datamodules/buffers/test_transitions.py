import io

import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rollforge.datamodules.buffers.transitions import ReplayBuffer
from rollforge.modules.losses.returns import fold_window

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


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=3),
    st.lists(st.integers(1, 5), min_size=1, max_size=8),
    st.integers(15, 40),
    st.integers(2, 5),
    st.booleans(),
)
def test_an_n_step_transition_follows_its_own_env_and_stops_at_its_episodes_end(
    lengths, chunks, capacity, n, terminates
):
    """Env b has episodes of lengths[b] steps. Its observation is 1000 * b + its steps, and each pays 1."""
    buffer, steps, length = ReplayBuffer(capacity, linked=True), 0, torch.tensor(lengths)[:, None]
    for count in chunks:
        t = (steps + torch.arange(count)).expand(len(lengths), -1)
        label, ended = (1000 * torch.arange(len(lengths))[:, None] + t)[..., None], (t + 1) % length == 0
        chunk = {
            "observation": label,
            "next_observation": label + 1,
            "action": label,
            "is_first": t % length == 0,
        }
        chunk |= {"reward": torch.ones(t.shape), "terminated": ended & terminates, "truncated": ended}
        buffer.add(TensorDict(chunk, t.shape))
        state, buffer, steps = buffer.state_dict(), ReplayBuffer(capacity, linked=True), steps + count
        buffer.load_state_dict(state)
    batch = fold_window(dict(buffer.sample_windows((200,), n, torch.Generator()).items()), gamma=0.5)
    env, t = batch["observation"][:, 0] // 1000, batch["observation"][:, 0] % 1000
    left = length[env, 0] - t % length[env, 0]
    taken = torch.minimum(left, steps - t).clamp(max=n)
    assert torch.equal(batch["next_observation"][:, 0], 1000 * env + t + taken)
    assert torch.equal(batch["discount"], 0.5**taken)
    assert torch.equal(batch["reward"], 2 - 2 * 0.5**taken)
    assert torch.equal(batch["terminated"], (taken == left) & terminates)


def test_saving_takes_only_the_filled_rows_and_copies_nothing():
    buffer = fill(ReplayBuffer(1_000_000), [100])
    state, file = buffer.state_dict(), io.BytesIO()
    assert state["rows"]["reward"].data_ptr() == buffer[:]["reward"].data_ptr()
    torch.save(state, file)
    assert file.tell() < 5_000
