import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, assert_identical, fit, last, learned
from tensordict import TensorDict

from rollforge.datamodules.buffers.ring import StepRing
from rollforge.datamodules.buffers.samplers import PrioritizedSampler, UniformSampler
from rollforge.datamodules.buffers.sum_tree import SumTree
from rollforge.envs.base import EnvSpec
from rollforge.modules.losses.returns import fold_window

SPEC = EnvSpec(1, 1, False)
capacities, batches = st.integers(1, 20), st.lists(st.integers(1, 30), min_size=1, max_size=5)


def rewards(capacity):
    return UniformSampler(StepRing(SPEC, capacity, ["reward"]))


def fill(buffer, counts, start=0):
    for count in counts:
        flags = dict.fromkeys(
            ["is_first", "terminated", "truncated"], torch.zeros(1, count, dtype=torch.bool)
        )
        buffer.add(TensorDict({"reward": torch.arange(start, start + count)[None], **flags}, [1, count]))
        start += count
    return buffer


def contents(buffer):
    return buffer[:]["reward"].tolist()


@given(capacities, batches)
def test_holds_the_newest_rows_and_samples_only_those(capacity, counts):
    buffer, newest = fill(rewards(capacity), counts), list(range(sum(counts)))[-capacity:]
    assert sorted(contents(buffer)) == newest
    assert set(buffer.sample((20, 30), torch.Generator())["reward"].flatten().tolist()) == set(newest)


@given(capacities, batches, batches)
def test_a_restored_buffer_goes_on_slot_for_slot(capacity, before, after):
    original, restored = fill(rewards(capacity), before), rewards(capacity)
    restored.load_state_dict(original.state_dict())
    assert contents(fill(restored, after, 1000)) == contents(fill(original, after, 1000))


@given(capacities, capacities, batches)
def test_another_capacity_keeps_the_newest_rows(old, new, counts):
    restored = rewards(new)
    restored.load_state_dict(fill(rewards(old), counts).state_dict())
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
    buffer, steps, length = UniformSampler(StepRing(SPEC, capacity)), 0, torch.tensor(lengths)[:, None]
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
        state, buffer, steps = buffer.state_dict(), UniformSampler(StepRing(SPEC, capacity)), steps + count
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
    buffer = fill(rewards(1_000_000), [100])
    state, file = buffer.state_dict(), io.BytesIO()
    assert state["rows"]["reward"].data_ptr() == buffer[:]["reward"].data_ptr()
    torch.save(state, file)
    assert file.tell() < 5_000


@given(st.sampled_from([1, 7, 1024, 1025, 5000]), st.integers(0, 99))
def test_the_tree_finds_what_a_scan_does(size, seed):
    generator, tree, plain = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(3):
        slots = np.unique(generator.integers(size, size=40))
        plain[slots] = generator.exponential(size=len(slots)) * (generator.random(len(slots)) < 0.7)
        plain[slots[0]] = 0.5
        tree.set(slots, plain[slots])
    uniform = generator.random(300)
    assert tree.find(uniform).tolist() == plain.cumsum().searchsorted((1 - uniform) * plain.sum()).tolist()
    assert plain[tree.find(np.array([0, 1 - 2**-53]))].all()
    assert tree.least == plain[plain > 0].min()


def test_transitions_are_drawn_by_priority_and_a_new_one_gets_the_highest():
    replay = fill(PrioritizedSampler(StepRing(SPEC, 3, ["reward"]), exponent=0.5), [3])
    replay.prioritize(torch.arange(3), torch.tensor([100.0, 1.0, 9.0]))
    resumed = PrioritizedSampler(StepRing(SPEC, 4, ["reward"]), exponent=0.5)
    resumed.load_state_dict(fill(replay, [1], start=3).state_dict())
    resumed.importance_exponent = 1.0
    batch = resumed.sample((20_000,), torch.Generator().manual_seed(0))
    masses = torch.tensor([0.0, 1.0, 3.0, 10.0])
    torch.testing.assert_close(batch["reward"].bincount() / 20_000, masses / 14, rtol=0, atol=0.01)
    torch.testing.assert_close(batch["weight"], 1 / masses[batch["reward"]])


@pytest.mark.parametrize("algorithm", ["sac", "r2d2", "her"])
def test_a_replay_on_disk_learns_and_resumes_as_one_in_memory_does(tmp_path, command, algorithm):
    flags = f"{TINY[algorithm]} --run.eval_episodes 0"
    fit(tmp_path / "memory", flags, "--run.total_steps 100")
    replay = fit(tmp_path / "disk", flags, "--run.total_steps 60 --data.storage memmap").data.replay
    table = replay._stored if algorithm == "her" else replay.ring.rows
    assert {type(storage).__name__ for storage in table.allocated} == {"LazyMemmapStorage"}
    assert not list(tmp_path.rglob("*.memmap"))
    command("fit --run.total_steps 100 --ckpt_path", last(tmp_path / "disk"))
    assert_identical(learned(tmp_path / "disk"), learned(tmp_path / "memory"))


def test_a_replay_that_the_disk_cannot_hold_is_refused(refusal):
    assert "of disk" in refusal("fit", TINY["sac"], "--data.storage memmap --data.capacity 1e14")
