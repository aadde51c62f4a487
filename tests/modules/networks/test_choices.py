import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from running import TINY, fit
from torch.distributions import Categorical, Normal
from torchrl.modules import MaskedCategorical

from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.distributions import Independent, allowed_outputs, masked, output_size

CHOICES = st.lists(st.integers(1, 5), min_size=2, max_size=4).map(tuple)


def spec_of(choices, continuous=0, independent=True):
    size = continuous + len(choices) if continuous else math.prod(choices)
    return EnvSpec(1, size, not continuous, action_choices=choices, independent_choices=independent)


@given(CHOICES, st.integers(0, 2))
def test_it_is_the_product_of_torchs_distributions(choices, continuous):
    spec, generator = spec_of(choices, continuous), torch.Generator().manual_seed(0)
    ours, output = Independent(spec, -0.3), torch.randn(6, output_size(spec), generator=generator)
    action, log_prob = ours.sample(output, ours.noise(output.shape, generator))
    chosen = action[:, continuous:].T if continuous else torch.unravel_index(action, choices)
    mean, *logits = output.split([continuous, *choices], dim=1)
    parts, normal = [Categorical(logits=each) for each in logits], Normal(mean, math.exp(-0.3))
    expected = sum(part.log_prob(each) for part, each in zip(parts, chosen, strict=True))
    expected += normal.log_prob(action[:, :continuous]).sum(1) if continuous else 0
    torch.testing.assert_close(log_prob, expected)
    torch.testing.assert_close(ours.log_prob(output, action), expected)
    entropy = sum(part.entropy() for part in parts) + normal.entropy().sum(1)
    torch.testing.assert_close(ours.entropy(output), entropy.mean())
    assert (ours.log_prob(output, ours.mode(output)) >= log_prob - 1e-5).all()


def test_masked_choices_come_as_often_as_torchrls():
    spec, generator = spec_of((3, 2)), torch.Generator().manual_seed(0)
    ours, logits = Independent(spec, 0.0), torch.tensor([0.0, 9.0, 1.0, -1.0, 0.5], requires_grad=True)
    mask = torch.tensor([True, False, True, True, True])
    output = masked(logits, mask, spec).expand(20_000, 5)
    actions, _ = ours.sample(output, ours.noise(output.shape, generator))
    first, second = MaskedCategorical(logits[:3], mask=mask[:3]), Categorical(logits=logits[3:])
    shares = actions.bincount(minlength=6) / len(actions)
    torch.testing.assert_close(shares, first.probs.outer(second.probs).flatten(), atol=0.01, rtol=0)
    assert shares[2:4].sum() == 0
    (gradient,) = torch.autograd.grad(ours.entropy(output), logits)
    assert gradient[1] == 0 and gradient.isfinite().all()


@given(CHOICES, st.randoms())
def test_a_combination_is_allowed_if_all_of_its_options_are(choices, random):
    parts = [[random.random() < 0.7 for _ in range(size)] for size in choices]
    allowed = allowed_outputs(torch.tensor([*itertools.chain(*parts)]), spec_of(choices, independent=False))
    assert allowed.tolist() == [all(each) for each in itertools.product(*parts)]


def test_more_combinations_than_an_index_could_count(tmp_path):
    flags = "--data.env_id rollforge/Match-v0 --data.env_kwargs.dials 70 --data.env_kwargs.options 11"
    assert fit(tmp_path, TINY["ppo"], flags, "--run.total_steps 64").model.spec.action_size == 70


@pytest.mark.parametrize("algorithm", ["sac", "r2d2", "example"])
def test_other_algorithms_refuse_mixed_actions(refusal, algorithm):
    message = refusal("fit", TINY[algorithm], "--data.env_id odd_envs:Gripper-v0")
    assert "both continuous and discrete" in message and "use PPO" in message
