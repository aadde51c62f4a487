import pytest
import torch

from rollforge.modules.callbacks.reward.snippets import (
    bradley_terry_loss,
    comparison_loss,
    rank_correlation,
    snippet_returns,
)


def test_worked_numbers():
    returns = torch.tensor([[1.0, 2], [2, 1], [1, 1], [1000, 0]], requires_grad=True)
    loss = bradley_terry_loss(returns)
    loss[0].backward()
    assert loss.tolist() == pytest.approx([0.3133, 1.3133, 0.6931, 1000], abs=1e-4)
    assert returns.grad[0, 1].item() == pytest.approx(-0.2689, abs=1e-4)


def test_padding_and_a_constant_offset_change_nothing():
    rewards, lengths = torch.randn(3, 2, 6), [6, 2, 4]
    inside = torch.arange(6) < torch.tensor(lengths)[:, None]
    singles = torch.stack(
        [bradley_terry_loss(pair[:, :n].sum(-1)) for pair, n in zip(rewards, lengths, strict=True)]
    )
    offset = torch.tensor(5.0, requires_grad=True)
    padded = bradley_terry_loss(snippet_returns(rewards.masked_fill(~inside[:, None], 1e9) + offset, inside))
    torch.testing.assert_close(padded, singles)
    assert torch.autograd.grad(padded.sum(), offset)[0].abs() < 1e-6


def test_spearman_with_ties():
    x = torch.tensor([1.0, 2, 3, 4, 5])
    assert rank_correlation(x, x.exp()) == pytest.approx(1)
    assert rank_correlation(x, torch.tensor([5.0, 6, 7, 8, 7])) == pytest.approx(0.8207826816681233)
    assert rank_correlation(x, torch.ones(5)) is None


def test_every_pair_of_clips_has_the_cross_entropy_of_its_soft_label():
    returns, preferred = (
        torch.tensor([1.0, 2.0, 1000.0]),
        torch.tensor([[0.5, 0, 1], [1, 0.5, 0.5], [0, 0.5, 0.5]]),
    )
    loss = comparison_loss(returns, preferred)
    assert [loss[0, 0], loss[0, 1], loss[0, 2]] == pytest.approx([0.6931, 0.3133, 999], abs=1e-4)
    lead = returns[:, None] - returns
    torch.testing.assert_close(loss, torch.binary_cross_entropy_with_logits(lead, preferred, reduction=0))
