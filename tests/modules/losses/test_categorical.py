import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rollforge.modules.losses.categorical import cross_entropy, mean_of, project_onto

ATOMS = torch.linspace(-5, 5, 101)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.25 + 0.995 * 1.02, {62: 0.351, 63: 0.649}),
        (0.25, {52: 0.5, 53: 0.5}),
        (1.0, {60: 1.0}),
        (5.0, {100: 1.0}),
        (7.0, {100: 1.0}),
        (-7.0, {0: 1.0}),
    ],
)
def test_a_mass_is_split_between_the_two_nearest_atoms(value, expected):
    masses = project_onto(ATOMS, torch.full((1, 101), value), torch.eye(101)[60:61])[0]
    assert masses.tolist() == pytest.approx([expected.get(atom, 0) for atom in range(101)], abs=1e-4)


@given(st.integers(0, 1000), st.floats(-9, 9), st.floats(0, 1))
def test_the_projection_keeps_the_mass_and_the_mean_of_the_clamped_values(seed, reward, gamma):
    masses = torch.randn(3, 101, generator=torch.Generator().manual_seed(seed)).mul(3).softmax(-1)
    values = (reward + gamma * ATOMS).expand(3, -1)
    projected = project_onto(ATOMS, values, masses)
    assert (projected >= 0).all()
    torch.testing.assert_close(projected.sum(-1), torch.ones(3))
    torch.testing.assert_close(projected @ ATOMS, (masses * values.clamp(-5, 5)).sum(-1))


def test_zero_logits_have_no_value_and_the_loss_of_a_uniform_guess():
    assert mean_of(torch.zeros(101), ATOMS).item() == pytest.approx(0, abs=1e-6)
    assert cross_entropy(torch.zeros(101), torch.eye(101)[7]).item() == pytest.approx(4.6151, abs=1e-4)
