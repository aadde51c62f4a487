import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

from rollforge.datamodules.buffers.ring import StepRing
from rollforge.datamodules.buffers.samplers import Sequences, SequenceSampler
from rollforge.datamodules.protocols import TRANSITION
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group, Image

STACK = 3
VECTORS = EnvSpec(STACK, 2, discrete=True)
IMAGE = Group("observation", (STACK, 1, 1), image=Image(0, 1, (STACK, 1, 1), (0, 1, 2)))
IMAGES = EnvSpec(STACK, 2, discrete=True, groups=(IMAGE,), image_stack=STACK)


def stacked(label):
    """A state's label is 100 * episode + step, and its frame is that label."""
    return torch.stack([label - (label % 100).clamp(max=back) for back in (2, 1, 0)], dim=-1).float()


def filled(lengths, capacity=1000, shape=(2, 6, 3), chunk_steps=4, spec=VECTORS, resumes=False):
    label = torch.cat([100 * index + torch.arange(n) for index, n in enumerate(lengths)])[None]
    ended = torch.cat([torch.arange(n) == n - 1 for n in lengths])[None]
    steps = {
        "observation": stacked(label),
        "next_observation": stacked(label + 1),
        "action": label,
        "reward": label + 0.5,
        "arm": label // 100,
        "state": label[..., None].float(),
        "is_first": label % 100 == 0,
        "terminated": ended,
        "truncated": torch.zeros_like(ended),
    }
    buffer = None
    for chunk in TensorDict(steps, label.shape).split(chunk_steps, dim=1):
        if buffer is None or resumes:
            before = buffer
            buffer = SequenceSampler(StepRing(spec, capacity, (*TRANSITION, "arm")), Sequences(*shape), 0.5)
            if before is not None:
                buffer.load_state_dict(before.state_dict())
        buffer.add(chunk)
    return buffer


def everything(buffer):
    starts = buffer.starts()
    return TensorDict(buffer.read(starts), [len(starts)]) if len(starts) else []


@given(
    st.lists(st.integers(1, 25), min_size=1, max_size=8),
    st.sampled_from([24, 37, 1000]),
    st.sampled_from([(2, 6, 3), (0, 4, 4), (2, 5, 2)]),
    st.sampled_from([1, 2, 5, 9, 60]),
    st.sampled_from([VECTORS, IMAGES]),
    st.booleans(),
)
def test_sequences_stay_in_their_episode_and_cover_it(lengths, capacity, shape, chunk_steps, spec, resumes):
    burn_in, learned = shape[0], set()
    for row in everything(filled(lengths, capacity, shape, chunk_steps, spec, resumes)):
        start, count = int(row["action"][burn_in]), int(row["valid"].sum())
        episode, time = divmod(start, 100)
        assert count == min(shape[1], lengths[episode] - time)
        before = burn_in if time else 0
        labels, real = (
            torch.arange(start - before, start + count + 1),
            slice(burn_in - before, burn_in + count + 1),
        )
        assert torch.equal(row["observation"][real], stacked(labels))
        assert torch.equal(row["previous_action"][real], torch.where(labels % 100 > 0, labels - 1, 0))
        assert torch.equal(row["previous_reward"][real], torch.where(labels % 100 > 0, labels - 0.5, 0))
        assert (row["state"].item(), row["arm"][burn_in]) == (start - burn_in if time else 0, episode)
        assert row["terminated"].sum() == (time + count == lengths[episode])
        learned |= set(row["action"][row["valid"]].tolist())
    if capacity == 1000:
        assert len(learned) == sum(lengths)


def test_draws_follow_priorities_and_weights_undo_them():
    buffer = filled([2, 2])
    buffer.prioritize(torch.tensor([0, 2]), torch.tensor([1.0, 9.0]))
    buffer.importance_exponent = 0.5
    batch = buffer.sample((4000,), torch.Generator().manual_seed(0))
    assert batch["arm"][:, 2].float().mean() == pytest.approx(0.75, abs=0.02)
    torch.testing.assert_close(batch["weight"], 3 ** (-0.5 * batch["arm"][:, 2]))


def test_recent_transitions_are_recent_and_never_span_a_reset():
    rows = filled([9] * 8, capacity=40).sample_recent((200,), 14, torch.Generator().manual_seed(0))
    assert torch.equal(rows["observation"], stacked(rows["action"]))
    assert torch.equal(rows["next_observation"], stacked(rows["action"] + 1))
    assert (rows["action"].min(), rows["action"].max()) == (604, 708)
