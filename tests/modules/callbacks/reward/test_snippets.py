import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollforge.datamodules.demonstrations.episode import Demonstration, split, usable
from rollforge.modules.callbacks.reward.snippets import Pairs, Snippets


def episodes(*ranks_and_lengths):
    """Each observation is its (episode, step)."""
    return [
        Demonstration(str(i), np.float32([(i, t) for t in range(length)]), rank)
        for i, (rank, length) in enumerate(sorted(ranks_and_lengths))
    ]


def test_a_length_of_31_from_step_4_takes_16_states():
    snippets = Snippets(episodes((0, 100), (1, 100)), (30, 100), 2)
    observations, inside = snippets.gather(Pairs(*map(torch.tensor, ([[0, 1]], [[4, 9]], [31]))))
    assert observations[0, 0, inside[0], 1].tolist() == list(range(4, 35, 2))


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(31, 200)), max_size=6))
def test_pairs_differ_in_rank_stay_inside_their_episodes_and_start_in_order(extra):
    demos = episodes((0, 31), (1, 150), *extra)
    snippets = Snippets(demos, (30, 100), 2)
    pairs = snippets.draw(300, torch.Generator().manual_seed(0))
    ranks, sizes = (
        torch.tensor(x)[pairs.episodes] for x in ([d.rank for d in demos], [len(d) for d in demos])
    )
    assert (ranks[:, 0] < ranks[:, 1]).all()
    assert (pairs.starts[:, 0] <= pairs.starts[:, 1]).all()
    assert (pairs.starts + pairs.lengths[:, None] <= sizes).all()
    assert pairs.lengths.min() >= 30 and pairs.lengths.max() < 100
    observations, inside = snippets.gather(pairs)
    assert (observations[..., 0] == pairs.episodes[..., None]).all()
    assert torch.equal(inside.sum(-1), (pairs.lengths + 1) // 2)


def test_without_ordered_starts_neither_snippet_tends_to_be_the_later():
    snippets = Snippets(episodes((0, 100), (1, 100)), (30, 100), 2, ordered_starts=False)
    pairs = snippets.draw(4000, torch.Generator())
    assert (pairs.starts + pairs.lengths[:, None]).max() == 100
    assert pairs.starts.diff().float().mean().item() == pytest.approx(0, abs=1)


def test_ranks_are_drawn_evenly_and_one_short_episode_shortens_only_its_own_pairs():
    pairs = Snippets(episodes((0, 35), (1, 200), *[(2, 200)] * 5), (30, 100), 2).draw(6000, torch.Generator())
    assert (pairs.episodes == 0).any(1).float().mean().item() == pytest.approx(2 / 3, abs=0.03)
    assert pairs.lengths[pairs.episodes[:, 0] == 0].max() == 34
    assert pairs.lengths.max() == 99


def test_short_episodes_are_dropped_and_each_rank_lends_one_to_the_hold_out():
    demos = usable(episodes((0, 30), *[(rank, 40) for rank in range(3)] * 4), 2, 30)
    train, held_out = split(demos, 0.25)
    assert [each.rank for each in held_out] == [0, 1, 2]
    assert len(train) == 9
    assert not {each.name for each in train} & {each.name for each in held_out}
