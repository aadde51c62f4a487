import pytest
import torch

from rollforge.modules.networks.return_scale import ReturnScale


@pytest.mark.parametrize(("gamma", "divisor"), [(0.995, 49.06), (0.99, 20.00)])
def test_the_divisor_is_the_standard_deviation_or_a_fifth_of_the_largest_return(gamma, divisor):
    scale = ReturnScale(gamma, 5.0)
    for _ in range(10):
        scale.observe(torch.ones(1, 100), torch.zeros(1, 100, dtype=torch.bool))
    assert scale.scale.item() == pytest.approx(divisor, abs=0.01)


def test_returns_go_on_between_chunks_and_restart_with_each_episode():
    scale = ReturnScale(0.5, 5.0)
    is_first = torch.tensor([[False, False, True], [True, False, False]])
    scale.running = torch.tensor([6.0, 100])
    scale.observe(torch.tensor([[1.0, 2, 3], [-4, -4, 1]]), is_first)
    assert scale.running.tolist() == [3, -2]
    assert scale.mean.item() == pytest.approx((4 + 4 + 3 - 4 - 6 - 2) / 6, rel=1e-3)
    assert scale.largest_return == 6


def test_only_a_reward_larger_than_any_collected_widens_the_scale():
    scale = ReturnScale(0.99, 5.0)
    scale.observe(torch.tensor([[0.0, 1]]), torch.zeros(1, 2, dtype=torch.bool))
    scale.allow_for(torch.tensor(1.0))
    assert scale.scale.item() == pytest.approx(0.5, rel=1e-3)
    scale.allow_for(torch.tensor(2.0))
    assert scale.scale.item() == pytest.approx(100 / 5)
