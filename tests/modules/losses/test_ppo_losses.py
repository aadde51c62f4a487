import pytest
import torch

from rollforge.modules.losses.ppo import clipped_policy_loss, clipped_value_loss, standardize


def test_the_ratio_clip_removes_only_the_gains():
    ratio = torch.tensor([1.5, 0.5, 1.5, 0.5], requires_grad=True)
    loss = clipped_policy_loss(ratio, torch.tensor([1.0, -1, -1, 1]), torch.tensor(0.2))
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-1.2, 0.8, 1.5, -0.5])
    assert ratio.grad.tolist() == [0, 0, 1, -1]


def test_a_clipped_value_has_no_gradient():
    value = torch.tensor(0.5, requires_grad=True)
    loss = clipped_value_loss(value, torch.tensor(0.0), torch.tensor(1.0), 0.2)
    loss.backward()
    assert (loss.item(), value.grad.item()) == (pytest.approx(0.32), 0)


def test_advantages_are_standardised_by_the_sample_deviation():
    expected = [-1.1619, -0.3873, 0.3873, 1.1619]
    assert standardize(torch.tensor([1.0, 2, 3, 4])).tolist() == pytest.approx(expected, abs=1e-4)
