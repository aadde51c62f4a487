"""Going on from a policy that was learned from recordings, without losing what it knows."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollforge.common.io.stored_file import header
from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.distributions import ActionBound, ActionScaler
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.settings import NetworkSettings

POLICY_PARTS = ("normalizer.", "trunk.", "actor.", "distribution.")
"""How the names of a clone's weights begin."""
_CRITIC_UPDATES = 3_000
_RAMP_UPDATES = 20_000
_LEAST_LOG_STD = -2.5
"""The clone of a deterministic rule has next to no noise of its own, and would never explore."""


@dataclass
class WarmStart:
    """The shape of the actor that a run has taken over, and how far that may move.

    A new critic's advice is noise. So the actor stands still at first, and then keeps a share of each
    iteration's change that grows geometrically to 1.
    """

    hidden_sizes: tuple[int, ...]
    activation: Activation
    action_bound: ActionBound
    normalize_observations: bool
    updates: int = field(default=0, compare=False)

    @staticmethod
    def from_clone(checkpoint: dict[str, Any]) -> "WarmStart":
        weights, settings = checkpoint["state_dict"], header(checkpoint)["clone"]
        sizes = tuple(len(weights[name]) for name in _biases(weights)[:-1])
        normalizes = any(name.startswith("normalizer.") for name in weights)
        return WarmStart(sizes, settings["activation"], settings["action_bound"], normalizes)

    @staticmethod
    def stored_in(checkpoint: dict[str, Any]) -> "WarmStart | None":
        stored = header(checkpoint).get("warm_start")
        return WarmStart(**stored) if stored else None

    def actor_settings(self, settings: NetworkSettings) -> NetworkSettings:
        return dataclasses.replace(settings, hidden_sizes=self.hidden_sizes, activation=self.activation)

    def describe(self, path: str) -> str:
        return (
            f"The actor keeps the layers of {path}, {list(self.hidden_sizes)} with {self.activation}, and "
            f"its normaliser. It waits for the critic's first {_CRITIC_UPDATES:,} updates."
        )

    def share(self, first_share: float) -> float:
        ramp = (self.updates - _CRITIC_UPDATES) / _RAMP_UPDATES
        return 0.0 if ramp < 0 else float(first_share ** max(0.0, 1 - ramp))

    @contextlib.contextmanager
    def restraining(self, algorithm: nn.Module, first_share: float) -> Iterator[None]:
        """Take back all but a `share` of what happens to the policy's weights within the block."""
        share = self.share(first_share)
        named = algorithm.named_parameters() if share < 1 else ()
        weights = [x.detach() for name, x in named if name.startswith((*POLICY_PARTS, "log_temperature"))]
        before = [each.clone() for each in weights]
        yield
        for now, then in zip(weights, before, strict=True):
            now.copy_(then.lerp_(now, share))


def _biases(weights: Mapping[str, Tensor]) -> list[str]:
    """Return the names of the biases of an actor's own layers, in order."""
    return [name for name in weights if re.fullmatch(r"actor\.(head\.)?layers\.\d+\.bias", name)]


def policy_weights(checkpoint: dict[str, Any], spec: EnvSpec) -> dict[str, Tensor]:
    """Return a clone's policy as `ActorCritic` has one, with its outputs in terms of this env's bounds."""
    stored, theirs = checkpoint["state_dict"], header(checkpoint)
    weights = {name: values for name, values in stored.items() if name.startswith(POLICY_PARTS)}
    log_std, bias = "distribution.log_std", _biases(stored)[-1]
    if log_std in weights and theirs["clone"]["action_bound"] != "tanh" and not spec.action_choices:
        shift, scale = _conversion(stored, theirs["spec"], spec)
        weight = bias.removesuffix("bias") + "weight"
        weights[weight] = scale[:, None] * weights[weight]
        weights[bias] = shift + scale * weights[bias]
        weights[log_std] = weights[log_std] + scale.log()
    return {
        name: x.clamp(min=_LEAST_LOG_STD) if name.endswith("log_std") else x for name, x in weights.items()
    }


def _conversion(
    weights: Mapping[str, Tensor], then: Mapping[str, Any], spec: EnvSpec
) -> tuple[Tensor, Tensor]:
    """Return the shift and the scale from a clone's outputs to this env's raw actions."""
    size = len(then["action_low"])
    shift = weights.get("action_scale.shift", torch.zeros(size))
    scale = weights.get("action_scale.scale", torch.ones(size))
    bounds = {name: tuple(then[name]) for name in ("action_low", "action_high")}
    if size != spec.action_size or bounds == {name: getattr(spec, name) for name in bounds}:
        return shift, scale
    theirs = ActionScaler(dataclasses.replace(spec, **bounds), "none")  # type: ignore[arg-type]
    zero, one = ActionScaler(spec, "none").to_raw(theirs(np.stack([shift, shift + scale])))
    return torch.from_numpy(zero), torch.from_numpy(one - zero)
