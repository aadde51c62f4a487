import pytest
import torch
from torch.nn import functional

from rollforge.envs.factories.selection import factory_for
from rollforge.modules.callbacks.world_model.dynamics import Dynamics, bound_log_variance


@pytest.fixture
def dynamics():
    model = Dynamics(factory_for("Hopper-v5", {}).spec, members=7, elites=5, hidden_sizes=[200] * 4)
    model.choose_elites(torch.tensor([6, 0, 3, 2, 5]))
    return model


def test_the_log_variance_bound():
    bounded = bound_log_variance(torch.tensor([0.0, -20, 5]))
    assert bounded.tolist() == pytest.approx([-0.47400, -9.99995, 0.48898], abs=1e-4)


def test_the_references_shape_initialisation_and_decay(dynamics):
    weights = list(dynamics.ensemble.weights)
    assert sum(weight[0].numel() for weight in weights) == 127_600
    assert all(weight.abs().max() <= weight.shape[1] ** -0.5 for weight in weights)
    decays = zip([2.5e-5, 5e-5, 7.5e-5, 7.5e-5, 1e-4], weights, strict=True)
    torch.testing.assert_close(dynamics.weight_penalty(), sum(c * w.square().sum() / 2 for c, w in decays))


def test_each_row_takes_the_mean_of_one_elite_chosen_uniformly(dynamics):
    observation, action = 100 * torch.randn(8, 11), torch.randn(8, 3)
    means = dynamics.ensemble(torch.cat([observation, action], -1))[..., :12]
    counts = torch.zeros(7, 8)
    for draw in (torch.arange(10) + 0.5) / 10:
        reward, reached, _ = dynamics(observation, action, draw)
        counts += (means - torch.cat([reward[:, None], reached - observation], -1)).abs().amax(-1) < 1e-4
    assert counts.tolist() == [[0 if member in (1, 4) else 2] * 8 for member in range(7)]


def test_squared_error_alone_moves_the_mean_and_the_layers_below_it(dynamics):
    inputs, targets = torch.randn(7, 8, 14), torch.randn(7, 8, 12)
    first, last = dynamics.ensemble.weights[0], dynamics.ensemble.weights[-1]
    plain = sum(map(functional.mse_loss, dynamics.ensemble(inputs)[..., :12], targets))
    ours, theirs = (
        torch.autograd.grad(loss, [first, last])
        for loss in (dynamics.loss(inputs, targets, torch.zeros(7, 8), "squared_error"), plain)
    )
    torch.testing.assert_close([ours[0], ours[1][..., :12]], [theirs[0], theirs[1][..., :12]])


def test_the_likelihood_is_torchs(dynamics):
    inputs, targets = torch.randn(7, 8, 14), torch.randn(7, 8, 12)
    mean, raw = dynamics.ensemble(inputs).chunk(2, -1)
    expected = 2 * 7 * functional.gaussian_nll_loss(mean, targets, bound_log_variance(raw).exp())
    torch.testing.assert_close(dynamics.loss(inputs, targets, torch.zeros(7, 8), "likelihood"), expected)


@pytest.mark.parametrize("mean_loss", ["squared_error", "likelihood"])
def test_samples_have_the_standard_deviation_of_the_data(mean_loss):
    model = Dynamics(factory_for("Hopper-v5", {}).spec, members=1, elites=1, hidden_sizes=[4])
    spread, optimizer = torch.linspace(0.2, 0.8, 12), torch.optim.Adam(model.ensemble.parameters(), 0.03)
    targets = spread * torch.randn(1, 2000, 12)
    for _ in range(150):
        optimizer.zero_grad()
        model.loss(torch.zeros(1, 2000, 14), targets, torch.zeros(1, 2000), mean_loss).backward()
        optimizer.step()
    model.choose_elites(torch.tensor([0]))
    model.targets.scale.fill_(3.0)
    reward, reached, _ = model(
        torch.zeros(2000, 11), torch.zeros(2000, 3), torch.tensor(0.0), torch.randn(2000, 12)
    )
    torch.testing.assert_close(torch.column_stack([reward, reached]).std(0), 3 * spread, rtol=0.1, atol=0)


def test_a_prediction_that_is_not_finite_ends_the_row_where_it_stands(dynamics):
    dynamics.elites.biases[-1][0] = torch.nan
    observation = torch.zeros(5, 11).index_fill(1, torch.tensor([0]), 1.2)
    reward, reached, terminated = dynamics(observation, torch.zeros(5, 3), torch.tensor(0.0))
    assert terminated.tolist() == [True, False, False, False, False]
    assert reward[0] == 0
    assert torch.equal(reached[0], observation[0])
