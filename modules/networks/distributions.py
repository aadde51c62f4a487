"""Action distributions as functions of a network's output, masks of their options, and the action's scale.

No object is made per step. An action has `K` choices.
"""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from rollforge.common.devices import CPU, drawn_on, upload
from rollforge.envs.base import Array, EnvSpec, Values

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)

ActionBound = Literal["clip", "tanh", "none"]


def gaussian_log_prob(noise: Tensor, log_std: Tensor) -> Tensor:
    """Return the log-density of `mean + noise * std`, summed over the last axis."""
    return (-0.5 * noise.square() - log_std - LOG_SQRT_2PI).sum(-1)


class Gaussian(nn.Module):
    """A diagonal Gaussian around the network's output, whose standard deviation is a free parameter."""

    def __init__(self, size: int, initial_log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((size,), float(initial_log_std)))

    def mode(self, mean: Tensor) -> Tensor:
        return mean

    def noise(self, shape: tuple[int, int], generator: torch.Generator, device: torch.device = CPU) -> Tensor:
        """Return the random numbers that `sample` needs for outputs of this shape."""
        return torch.randn(shape, **drawn_on(device, generator))

    def sample(self, mean: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions and their log-probabilities."""
        return torch.addcmul(mean, noise, self.log_std.exp()), gaussian_log_prob(noise, self.log_std)

    def log_prob(self, mean: Tensor, action: Tensor) -> Tensor:
        return gaussian_log_prob((action - mean) * (-self.log_std).exp(), self.log_std)

    def entropy(self, mean: Tensor) -> Tensor:
        """Return the mean entropy of a batch."""
        return (self.log_std + LOG_SQRT_2PI + 0.5).sum()


class Categorical(nn.Module):
    """One of several actions, with the network's output as logits. Methods are as in `Gaussian`."""

    def mode(self, logits: Tensor) -> Tensor:
        return logits.argmax(-1)

    def noise(self, shape: tuple[int, int], generator: torch.Generator, device: torch.device = CPU) -> Tensor:
        return torch.empty(shape, device=device).exponential_(
            generator=drawn_on(device, generator)["generator"]
        )

    def sample(self, logits: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        action = (logits - noise.log()).argmax(-1)  # the Gumbel-max trick
        return action, self.log_prob(logits, action)

    def log_prob(self, logits: Tensor, action: Tensor) -> Tensor:
        return logits.log_softmax(-1).gather(-1, action.unsqueeze(-1)).squeeze(-1)

    def entropy(self, logits: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1).mean()


class ActionScaler:
    """Maps raw actions to the env's units: -1 and 1 to its bounds, in entries that have both."""

    def __init__(self, spec: EnvSpec, bound: ActionBound) -> None:
        self._bound = "discrete" if spec.discrete else bound
        limit = np.finfo(np.float32).max
        low, high = (
            np.clip(x, -limit, limit).astype(np.float32) for x in (spec.action_low, spec.action_high)
        )
        # Float64 bounds are rounded inwards, so that no action lies outside them.
        self._low = np.where(low < np.array(spec.action_low), np.nextafter(low, high), low)
        self._high = np.where(high > np.array(spec.action_high), np.nextafter(high, low), high)
        self._bounded = spec.bounded & (np.arange(len(low)) < spec.continuous_size)  # a choice stays as it is
        low, high = np.where(self._bounded, self._low, -1), np.where(self._bounded, self._high, 1)
        self._centre = (high + low) / 2
        self._radius = (high - low) / 2
        self._table = (self._centre, self._radius, self._low, self._high, self._bounded)
        self._is_identity = bound == "clip" and bool((low == -1).all() and (high == 1).all())

    def __call__(self, raw: Values) -> Values:
        """Scale an array or a tensor."""
        if self._bound == "discrete":
            return raw
        xp: Any = torch if isinstance(raw, Tensor) else np
        table: Any = self._table if xp is np else upload(np.array(self._table, np.float32), raw.device)
        centre, radius, low, high, bounded = table
        if self._bound == "tanh":
            raw = xp.where(bounded > 0, xp.tanh(raw), raw)
        action: Values = raw if self._is_identity else centre + radius * raw
        if self._bound != "none":
            action = xp.minimum(xp.maximum(action, low), high)
        return action

    def to_raw(self, action: Array) -> Array:
        """Return raw actions that give these, or under `tanh` come within 0.5% of the range to them."""
        if self._bound == "discrete":
            return action
        raw: Array = (action - self._centre) / np.where(self._radius > 0, self._radius, 1)
        if self._bound == "tanh":
            raw = np.where(self._bounded, np.arctanh(raw.clip(-0.99, 0.99)), raw)
        return raw.astype(np.float32)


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
