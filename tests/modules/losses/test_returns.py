import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchrl.objectives.value.functional import generalized_advantage_estimate

from rollforge.modules.losses.returns import (
    discount_for,
    generalized_advantage,
    soft_lambda_returns,
    td_target,
)


@pytest.mark.parametrize(
    ("terminal", "expected"), [(True, [2.4503, 1, 3.48]), (False, [6.25309, 4.96, 3.48])]
)
def test_gae_bootstraps_at_a_time_limit_but_not_at_termination(terminal, expected):
    reward, value, next_value = torch.tensor([[1.0, 2, 3], [0.5, 1, 1.5], [1, 4, 2]])
    end = torch.tensor([False, True, False])
    advantage = generalized_advantage(
        reward, value, next_value, end & terminal, end & (not terminal), 0.99, 0.97
    )
    assert advantage.tolist() == pytest.approx(expected, abs=1e-5)


@given(st.integers(0, 999), st.integers(1, 70), st.floats(0, 1), st.floats(0, 1))
def test_gae_agrees_with_torchrl(seed, steps, gamma, gae_lambda):
    generator = torch.Generator().manual_seed(seed)
    reward, value, next_value = torch.randn(3, 4, steps, generator=generator, dtype=torch.float64)
    terminated, truncated = torch.rand(2, 4, steps, generator=generator) < 0.1
    columns = [x[..., None] for x in (value, next_value, reward, terminated | truncated, terminated)]
    expected = generalized_advantage_estimate(gamma, gae_lambda, *columns)[0][..., 0]
    ours = generalized_advantage(reward, value, next_value, terminated, truncated, gamma, gae_lambda)
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)


def test_one_envs_rewards_do_not_reach_anothers_advantages():
    reward, value, never = torch.randn(2, 9), torch.randn(2, 9), torch.zeros(2, 9, dtype=torch.bool)
    before = generalized_advantage(reward, value, value, never, never, 0.9, 0.9)
    reward[1] += 5
    after = generalized_advantage(reward, value, value, never, never, 0.9, 0.9)
    assert torch.equal(before[0], after[0])
    assert (after[1] > before[1]).all()


REWARD, NEXT_Q, BONUS = torch.tensor([[1.0, 2, 3], [10, 20, 30], [0.1, 0.2, 0.3]])


def test_soft_lambda_returns_count_each_entropy_bonus_once():
    target, returns, alive = soft_lambda_returns(REWARD, NEXT_Q, BONUS, torch.zeros(3, dtype=bool), 0.99, 0.8)
    assert returns.tolist() == pytest.approx([28.65397, 32.39162, 33.197], abs=1e-4)
    assert target.tolist() == pytest.approx([28.65397, 32.29162, 32.997], abs=1e-4)
    assert alive.all()


def test_soft_lambda_returns_stop_at_termination_even_before_a_nan():
    reward, ended = torch.tensor([1.0, 2, torch.nan]), torch.tensor([False, True, True])
    _, returns, alive = soft_lambda_returns(reward, NEXT_Q, BONUS, ended, 0.99, 0.8)
    assert returns[:2].tolist() == pytest.approx([4.663, 2.1], abs=1e-3)
    assert alive.tolist() == [True, True, False]


@pytest.mark.parametrize(("steps", "return_lambda"), [(1, 0.8), (3, 0.0)])
def test_no_horizon_or_no_lambda_gives_sacs_target(steps, return_lambda):
    ended = torch.zeros(3, dtype=bool)
    inputs = [x[:steps] for x in (REWARD, NEXT_Q, BONUS, ended)]
    expected = td_target(REWARD, NEXT_Q + BONUS, ended, 0.99)[0]
    assert soft_lambda_returns(*inputs, 0.99, return_lambda)[0][0] == expected


@pytest.mark.parametrize(
    ("limit", "gamma"), [(20, 0.98), (100, 0.98), (500, 0.99), (5000, 0.995), (None, 0.995)]
)
def test_the_discount_follows_the_time_limit(limit, gamma):
    assert discount_for(limit) == pytest.approx(gamma)
