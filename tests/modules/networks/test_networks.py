import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.distributions import ActionScaler, Categorical, Gaussian
from rollforge.modules.networks.encoder import Convolutions
from rollforge.modules.networks.mlp import EnsembleMLP
from rollforge.modules.networks.normalizer import ObservationNormalizer, PixelNormalizer, RunningMoments
from rollforge.modules.networks.squashed import squashed_sample


def test_gaussian_worked_numbers():
    gaussian, mean = Gaussian(3, -0.5), torch.zeros(3)
    assert gaussian.log_prob(mean, torch.tensor([0.5, -0.5, 1.5])).item() == pytest.approx(-4.9945, abs=1e-4)
    assert gaussian.entropy(mean).item() == pytest.approx(2.7568, abs=1e-4)


@pytest.mark.parametrize(("raw", "expected"), [(0.5, -0.80371), (10.0, -32.30523)])
def test_squashed_log_density_is_exact_where_tanh_saturates(raw, expected):
    _, log_prob = squashed_sample(torch.zeros(1), torch.zeros(1), torch.tensor([raw]))
    assert log_prob.item() == pytest.approx(expected, abs=1e-4)


def test_categorical_samples_follow_the_logits():
    logits = torch.tensor([0.1, 0.3, 0.6]).log().expand(20_000, 3)
    action, log_prob = Categorical().sample(
        logits, Categorical().noise(logits.shape, torch.Generator().manual_seed(0))
    )
    assert (action.bincount() / 20_000).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
    torch.testing.assert_close(log_prob, torch.distributions.Categorical(logits=logits).log_prob(action))


def test_the_value_scale_of_one_to_four():
    moments = RunningMoments()
    moments.update(torch.tensor([1.0, 2, 3, 4]))
    assert moments.scale.item() == pytest.approx(1.25**0.5)


@given(st.integers(-20, 20), st.sampled_from([0.0, 1000.0]))
def test_standardised_samples_do_not_depend_on_their_unit_or_offset(exponent, offset):
    samples, normalizer = torch.randn(100, 2), ObservationNormalizer(2)
    converted = (samples + offset) * 10.0**exponent
    normalizer.update(converted)
    expected = (samples - samples.mean(0)) / samples.std(0, correction=0)
    torch.testing.assert_close(normalizer(converted), expected, atol=1e-3, rtol=0)


def test_a_constant_is_standardised_to_zero():
    samples, normalizer = torch.tensor([0.0, 0.1, -3e7]).expand(50, 3), ObservationNormalizer(3)
    normalizer.update(samples)
    assert not normalizer(samples).any()


@given(st.lists(st.integers(1, 50), min_size=1, max_size=6))
def test_running_moments_do_not_depend_on_the_batching(counts):
    samples, whole, pieces = 3 + 2 * torch.randn(sum(counts), 2), RunningMoments(2), RunningMoments(2)
    whole.update(samples)
    for piece in samples.split(counts):
        pieces.update(piece)
    torch.testing.assert_close(pieces.state_dict(), whole.state_dict())
    torch.testing.assert_close(whole.shift, samples.mean(0), atol=1e-2, rtol=0)


def test_actions_are_scaled_only_where_both_bounds_are_real():
    spec = EnvSpec(1, 3, False, (0.0, -3e38, 0.0), (5.0, 3e38, np.inf))
    raw = np.float32([[0, 7, 7], [2, -7, -7]])
    assert ActionScaler(spec, "clip")(raw).tolist() == [[2.5, 7, 7], [5, -7, 0]]
    assert ActionScaler(spec, "none")(raw).tolist() == [[2.5, 7, 7], [7.5, -7, -7]]
    assert ActionScaler(spec, "tanh")(raw)[1].tolist() == pytest.approx([2.5 + 2.5 * np.tanh(2), -7, 0])


def test_an_ensemble_member_is_an_ordinary_network():
    ensemble, x = EnsembleMLP(3, [4, 8, 2], "relu", layer_norm=True), torch.randn(5, 4)
    member = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    for layer, weight, bias in zip(member[::3], ensemble.weights, ensemble.biases, strict=True):
        layer.load_state_dict({"weight": weight[1].T, "bias": bias[1, 0]})
    torch.testing.assert_close(ensemble(x)[1], member(x))


@pytest.mark.parametrize("shape", [(1, 24, 24), (4, 84, 84), (3, 44, 52)])
def test_convolutions_see_each_channel_of_the_image_in_its_place(shape):
    convolutions, images = (
        Convolutions(Group("image", shape, "uint8"), (4, 4)),
        torch.randint(256, (6, *shape), dtype=torch.uint8),
    )
    expected = convolutions.layers(images / 255).reshape(2, 3, -1)
    torch.testing.assert_close(convolutions(images.reshape(2, 3, -1)), expected)


def test_standardised_pixels_lose_their_background_and_keep_a_sprite():
    normalizer, background = PixelNormalizer(6), torch.tensor([0, 40, 80, 120, 160, 200], dtype=torch.uint8)
    normalizer.observe(background.expand(4, 50, 6))
    sprite = torch.tensor([200, 32, 0, 0, 0, 0], dtype=torch.uint8)
    assert normalizer(background + sprite).tolist() == pytest.approx([5, 2, 0, 0, 0, 0], abs=1e-3)


@pytest.mark.parametrize("bound", ["clip", "tanh", "none"])
def test_actions_from_minus_one_to_one_are_scaled_as_in_an_exported_graph(bound):
    scaler = ActionScaler(EnvSpec(1, 2, False, action_low=(-1, -1), action_high=(1, 1)), bound)
    raw = torch.tensor([[-3.0, 0.25], [1.0, 1.5]])
    torch.testing.assert_close(torch.from_numpy(scaler(raw.numpy())), scaler(raw))


@given(st.integers(8, 100), st.integers(8, 100), st.integers(1, 3))
def test_convolutions_see_every_pixel(height, width, layers):
    network = Convolutions(Group("image", (1, height, width), "uint8"), [1] * layers)
    for weights in network.parameters():
        torch.nn.init.ones_(weights)
    pixels = torch.ones(1, height * width, requires_grad=True)
    features = network(pixels)
    features.sum().backward()
    assert features.shape == (1, network.size) and pixels.grad.min() > 0
