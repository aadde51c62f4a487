import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollforge.modules.losses.r2d2 import (
    n_step_returns,
    rescale,
    sequence_priority,
    unscale,
)
from rollforge.modules.ngu import arm_betas, arm_gammas


def test_the_arms():
    expected = [0, 0.000381, 0.010334, 0.15, 0.289666, 0.299619, 0.299986, 0.3]
    assert arm_betas(8, 0.3) == pytest.approx(expected, abs=1e-6)
    assert (arm_betas(1, 0.3), arm_betas(2, 0.3)) == ([0], [0, 0.3])
    gammas = arm_gammas(8, 0.997, 0.99)
    assert [gammas[j] for j in (0, 1, 4, 7)] == pytest.approx([0.997, 0.99644, 0.99403, 0.99], abs=1e-5)


def test_value_rescaling():
    assert rescale(torch.tensor(3.0), 1e-3) == pytest.approx(1.003)
    assert unscale(torch.tensor(2.0), 1e-3) == pytest.approx(7.952349)
    values = torch.linspace(-10, 10, 2001)
    assert (unscale(rescale(values, 1e-3), 1e-3) - values).abs().max() < 1e-5


def test_a_three_step_target():
    valid, value = torch.ones(1, 3, dtype=torch.bool), unscale(torch.full((1, 3), 2.0), 1e-3)
    returns = n_step_returns(torch.tensor([[1.0, 0, 2]]), value, ~valid, valid, torch.tensor([[0.99]]), 3)
    assert rescale(returns, 1e-3)[0, 0] == pytest.approx(2.427745)


@given(st.integers(1, 8), st.integers(1, 9), st.booleans())
def test_returns_shorten_at_the_end_and_only_termination_drops_the_value(count, n, terminal):
    reward, value = torch.randn(2, 1, 8)
    place = torch.arange(8)[None]
    returns = n_step_returns(
        reward, value, (place == count - 1) & terminal, place < count, torch.tensor([[0.9]]), n
    )
    for t in range(count):
        end = min(t + n, count)
        expected = sum(0.9 ** (k - t) * reward[0, k] for k in range(t, end))
        expected += 0.9 ** (end - t) * value[0, end - 1] * (not (terminal and end == count))
        assert returns[0, t] == pytest.approx(float(expected), abs=1e-5)


def test_priorities_use_absolute_errors_of_valid_steps():
    valid = torch.tensor([[True, True, True, False]])
    assert sequence_priority(torch.tensor([[1.0, -2, 3, 99]]), valid) == pytest.approx(2.9)
