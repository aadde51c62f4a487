"""Actions of several choices, and masks of the options that are allowed. `K` choices."""

import math

import torch
from torch import Tensor, nn

from rollforge.common.devices import CPU
from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.distributions import Categorical, Gaussian

_FORBIDDEN = -1e9
"""Finite, so that an entropy's 0 * log 0 is 0."""


def output_size(spec: EnvSpec) -> int:
    """Return how many numbers a policy's network gives."""
    return spec.continuous_size + sum(spec.action_choices) if spec.independent_choices else spec.action_size


def allowed_outputs(mask: Tensor, spec: EnvSpec) -> Tensor:
    """From a mask of each choice's options, side by side, to one of the network's outputs."""
    if spec.independent_choices:
        return torch.cat([mask.new_ones(*mask.shape[:-1], spec.continuous_size), mask], dim=-1)
    allowed, *others = torch.split(mask, list(spec.action_choices), dim=-1)
    for part in others:  # a combination is allowed if each of its options is
        allowed = (allowed[..., None] & part[..., None, :]).flatten(-2)
    return allowed


def masked(output: Tensor, mask: Tensor | None, spec: EnvSpec) -> Tensor:
    """Give the logits or values of forbidden options no chance, and no gradient."""
    return output if mask is None else torch.where(allowed_outputs(mask, spec), output, _FORBIDDEN)


class Independent(nn.Module):
    """A Gaussian of the continuous entries, if there are any, times a categorical for each choice.

    Its methods are as in `Gaussian`, and its actions as the `EnvSpec` describes them.
    """

    places: Tensor
    padding: Tensor
    sizes: Tensor
    strides: Tensor

    def __init__(self, spec: EnvSpec, initial_log_std: float) -> None:
        super().__init__()
        self._split, self._as_index, choices = spec.continuous_size, spec.discrete, spec.action_choices
        self.gaussian = Gaussian(self._split, initial_log_std) if self._split else None
        self.categorical, sizes, options = Categorical(), torch.tensor(choices), torch.arange(max(choices))
        padding = options >= sizes[:, None]
        places = (self._split + (sizes.cumsum(0) - sizes)[:, None] + options).masked_fill(
            padding, self._split
        )
        strides = torch.tensor([math.prod(choices[k + 1 :]) for k in range(len(choices) * spec.discrete)])
        for name, values in {
            "places": places,
            "padding": padding,
            "sizes": sizes,
            "strides": strides,
        }.items():
            self.register_buffer(name, values, persistent=False)

    def _logits(self, output: Tensor) -> Tensor:
        """Return [..., K, the most options], so that all choices are made at once."""
        return torch.where(self.padding, 2 * _FORBIDDEN, output[..., self.places])

    def _action(self, continuous: Tensor, chosen: Tensor) -> Tensor:
        if self._as_index:
            return (chosen * self.strides).sum(-1)
        return torch.cat([continuous.float(), chosen.float()], dim=-1)

    def mode(self, output: Tensor) -> Tensor:
        return self._action(output[..., : self._split], self._logits(output).argmax(-1))

    def noise(self, shape: tuple[int, int], generator: torch.Generator, device: torch.device = CPU) -> Tensor:
        noise = self.categorical.noise((shape[0], shape[1] - self._split), generator, device)
        if self.gaussian:
            noise = torch.cat([self.gaussian.noise((shape[0], self._split), generator, device), noise], dim=1)
        return noise

    def sample(self, output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        chosen, log_probs = self.categorical.sample(self._logits(output), noise[..., self.places])
        continuous, log_prob = output[..., : self._split], log_probs.sum(-1)
        if self.gaussian:
            continuous, density = self.gaussian.sample(continuous, noise[..., : self._split])
            log_prob = log_prob + density
        return self._action(continuous, chosen), log_prob

    def log_prob(self, output: Tensor, action: Tensor) -> Tensor:
        split = self._split
        chosen = action[..., None] // self.strides % self.sizes if self._as_index else action[..., split:]
        log_prob = self.categorical.log_prob(self._logits(output), chosen.long()).sum(-1)
        if self.gaussian:
            log_prob = log_prob + self.gaussian.log_prob(output[..., :split], action[..., :split])
        return log_prob

    def entropy(self, output: Tensor) -> Tensor:
        entropy = len(self.sizes) * self.categorical.entropy(self._logits(output))
        return entropy + self.gaussian.entropy(output) if self.gaussian else entropy


def distribution_for(spec: EnvSpec, initial_log_std: float) -> Gaussian | Categorical | Independent:
    if spec.independent_choices:
        return Independent(spec, initial_log_std)
    return Categorical() if spec.discrete else Gaussian(spec.action_size, initial_log_std)
