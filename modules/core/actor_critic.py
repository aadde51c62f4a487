"""The networks of an on-policy actor and its critic, and how they act. `N` rows of a minibatch."""

import math
from collections.abc import Callable, Mapping
from typing import ClassVar, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.errors import log, require, require_positive
from rollforge.common.modes import varies_with_mode
from rollforge.datamodules.protocols import Tensors
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.inference import ABILITIES
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.policy import Shapes
from rollforge.modules.core.warm_start import WarmStart
from rollforge.modules.networks.builder import (
    build_network,
    build_trunk,
    init_orthogonal,
    memory_shape,
    unroll,
)
from rollforge.modules.networks.distributions import (
    ActionBound,
    ActionScaler,
    distribution_for,
    masked,
    output_size,
)
from rollforge.modules.networks.encoder import pixel_normalizer, unread_groups
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import observation_normalizer
from rollforge.modules.networks.settings import NetworkSettings, actor_and_critic

_ENTRIES_IN_CACHE = 2**21  # of observations. A whole rollout of images would not stay in a CPU's cache.


def _step(network: nn.Module, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return a network's outputs for one step, in any batch shape, and its next hidden state."""
    if state is None:
        return network(features), None
    rows = features.reshape(-1, 1, features.shape[-1])
    outputs, after = unroll(network, rows, state.reshape(-1, *memory_shape(network)))
    return outputs.reshape(*features.shape[:-1], -1), after.reshape(state.shape)


class ActorCritic(Algorithm):
    """A stochastic `actor` and a state-value `critic` on a shared `trunk`, each of which may have a memory.

    A chunk has each step's `log_prob`, and the hidden states from before it: `state` and `critic_state`.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = (
        "hidden_sizes",
        "shared_sizes",
        "conv_channels",
        "activation",
        "orthogonal_init",
        "initial_log_std",
        "action_bound",
        "normalize_observations",
        "standardize_pixels",
        "actor",
        "critic",
    )
    initial_settings: ClassVar[dict[str, str | None]] = {
        "initial_log_std": "log_std",
        "orthogonal_init": None,
    }
    abilities = ABILITIES
    shares_trunk = True
    fine_tunes_clones = True

    def __init__(
        self,
        *,
        normalize_observations: bool = True,
        standardize_pixels: bool = False,
        hidden_sizes: tuple[int, ...] = (64, 64),
        shared_sizes: tuple[int, ...] = (),
        conv_channels: tuple[int, ...] = (32, 64, 64),
        activation: Activation = "tanh",
        orthogonal_init: bool = True,
        initial_log_std: float = -0.5,
        action_bound: ActionBound = "clip",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        sequence_steps: int = 16,
        compile: bool | Literal["auto"] = "auto",
    ) -> None:
        """
        Args:
            normalize_observations: Standardise observations with running statistics, apart from images.
            standardize_pixels: Scale each pixel by its running statistics, so that a small sprite stands out.
            hidden_sizes: Hidden layers of the actor, and of the critic.
            shared_sizes: Layers of a trunk that comes before both.
            conv_channels: Widths of the convolutions that begin the trunk, if observations are images.
            activation: Follows every hidden layer.
            orthogonal_init: Orthogonal weights, and an actor that starts near 0. Else PyTorch's default.
            initial_log_std: Log of the first exploration noise, where the action's range is -1 to 1.
            action_bound: How a raw action is kept within the env's bounds.
            actor: The actor's inputs, encoders, memory and body, where they are not the defaults.
            critic: The critic's inputs, encoders, memory and body, where they are not the defaults.
            sequence_steps: With a memory, a minibatch is made of sequences of this many consecutive steps.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
        """
        super().__init__(compile)
        require_positive(hidden_sizes=hidden_sizes, shared_sizes=shared_sizes, conv_channels=conv_channels)
        require_positive(sequence_steps=sequence_steps)
        require(math.isfinite(initial_log_std), f"initial_log_std must be finite, but is {initial_log_std}")
        self.normalize_observations = normalize_observations
        self.standardize_pixels = standardize_pixels
        self.hidden_sizes = hidden_sizes
        self.shared_sizes = shared_sizes
        self.conv_channels = conv_channels
        self.activation = activation
        self.orthogonal_init = orthogonal_init
        self.initial_log_std = initial_log_std
        self.action_bound = action_bound
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)
        self.has_memory = self.actor_settings.has_memory or self.critic_settings.has_memory
        self.sequence_steps = sequence_steps if self.has_memory else 1
        self._cpu_steps: list[Compiled[str]] = []
        self._critic_step = self.compiled_on_cpu("critic", self._values_at)

    def compiled_on_cpu(self, name: str, function: Callable[..., Tensors]) -> Compiled[str]:
        """Return what runs a function of tensors, on a tape if the run has any. Call it in `__init__`."""
        self._cpu_steps.append(Compiled(name, function, self.acting_state, enabled=False))
        return self._cpu_steps[-1]

    def adopt(self, start: WarmStart) -> None:
        self.actor_settings = start.actor_settings(self.actor_settings)
        self.activation = start.activation
        self.action_bound = start.action_bound
        self.normalize_observations = start.normalize_observations
        self.standardize_pixels = False  # a clone has learned from plain pixels

    def build(self, spec: EnvSpec) -> None:
        self.normalizer = observation_normalizer(spec.groups, self.normalize_observations)
        self.unread_groups = unread_groups(spec.groups, self.actor_settings)
        self.pixels = pixel_normalizer(spec, self.standardize_pixels)
        settings = (self.actor_settings, self.critic_settings)
        self.trunk, groups, networks = build_trunk(
            spec.groups,
            settings,
            self.shares_trunk,
            self.conv_channels,
            self.shared_sizes,
            self.activation,
            self.pixels,
        )
        self.actor, self.critic = (
            build_network(
                groups,
                own,
                size,
                self.hidden_sizes,
                self.activation,
                conv_channels=self.conv_channels,
                pixels=self.pixels,
            )
            for own, size in zip(networks, (output_size(spec), 1), strict=True)
        )
        # A trunk with weights is the costly part, and acting runs it anyway.
        self._keeps_values = bool(list(self.trunk.parameters())) and not self.has_memory
        self.distribution = distribution_for(spec, self.initial_log_std)
        self.to_env = ActionScaler(spec, self.action_bound)
        if self.orthogonal_init:
            self.trunk.init_orthogonal()
            init_orthogonal(self.actor, output_gain=0.01 * math.sqrt(2))
            init_orthogonal(self.critic)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        for step in self._cpu_steps:
            step.enabled = self.compiles and self.data.device.type == "cpu"
        if varies_with_mode(self.trunk, self.actor):
            log.info(
                "The actor has Dropout or BatchNorm, which are in eval mode while it acts. That alone moves "
                "the probability ratio away from 1, so watch clip_fraction. LayerNorm has no such effect."
            )

    def state_shapes(self, explore: bool) -> Shapes:
        shapes: Shapes = {}
        if self.actor_settings.has_memory:
            shapes["state"] = (math.prod(memory_shape(self.actor)),)
        if self.critic_settings.has_memory and explore:
            shapes["critic_state"] = (math.prod(memory_shape(self.critic)),)
        return shapes

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        if not state:
            return super().policy_step(inputs, state, noise)
        features = self.trunk(self.normalizer(inputs["observation"]))
        output, hidden = _step(self.actor, features, state.get("state"))
        output = masked(output, inputs.get("action_mask"), self.spec)
        outputs = self._sample(output, **noise) if noise else {"action": self.distribution.mode(output)}
        next_state = {} if hidden is None else {"state": hidden}
        if "critic_state" in state:
            _, hidden = _step(self.critic, features, state["critic_state"])
            assert hidden is not None
            next_state["critic_state"] = hidden
            outputs["next_critic_state"] = hidden
        return outputs, next_state

    def greedy(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return self.distribution.mode(self.actor_output_at(observation, action_mask))

    def explore(self, observation: Tensor, noise: Tensor, action_mask: Tensor | None = None) -> Tensors:
        features = self.trunk(self.normalizer(observation))
        outputs = self._sample(masked(self.actor(features), action_mask, self.spec), noise)
        if self._keeps_values:
            outputs["acted_value"] = self.critic(features)[..., 0]
        return outputs

    def exploration_noise(self, envs: int) -> Tensor:
        return self.distribution.noise((envs, output_size(self.spec)), self.generator, self.device)

    def _sample(self, output: Tensor, noise: Tensor) -> Tensors:
        action, log_prob = self.distribution.sample(output, noise)
        return {"action": action, "log_prob": log_prob}

    def actor_output_at(self, observation: Tensor, action_mask: Tensor | None) -> Tensor:
        """Return the masked output of an actor without a memory, for raw observations."""
        return masked(self.actor(self.trunk(self.normalizer(observation))), action_mask, self.spec)

    def actor_output(self, features: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the actor's masked output for a minibatch, [N, ...], given the trunk's features of it."""
        return masked(self._unroll(self.actor, features, batch, "state"), batch.get("action_mask"), self.spec)

    def values(self, features: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the critic's values for a minibatch, [N], given the trunk's features of it."""
        return self._unroll(self.critic, features, batch, "critic_state")[:, 0]

    def _unroll(self, network: nn.Module, features: Tensor, batch: Mapping[str, Tensor], name: str) -> Tensor:
        """If the batch has a hidden state of that name, its rows are sequences, one after another."""
        if name not in batch:
            return network(features)  # type: ignore[no-any-return]
        steps = self.sequence_steps
        start = batch[name][::steps].unflatten(1, memory_shape(network))
        is_first = batch["is_first"].view(-1, steps)
        return unroll(network, features.unflatten(0, (-1, steps)), start, is_first)[0].flatten(0, 1)

    @torch.no_grad()
    def chunk_values(
        self, chunk: TensorDict, observation: Tensor, next_observation: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the critic's values of a chunk's normalised observations and next observations, [B, T].

        Any values from acting serve the first call, which must come before the weights change.
        """
        value = chunk.pop("acted_value", None)
        if value is None:
            value = self._values_in_blocks(observation, chunk.get("critic_state", None))
        after = chunk.get("next_critic_state", None)
        if not value.is_cpu:  # choosing rows would make the host wait for their number
            return value, self._values_at(next_observation, after)["value"]
        next_value = value.roll(-1, dims=1)
        unseen = chunk["terminated"] | chunk["truncated"]
        unseen[:, -1] = True  # every other next observation is the following step's
        state = None if after is None else after[unseen]
        next_value[unseen] = self._values_at(next_observation[unseen], state)["value"]
        return value, next_value

    def _values_in_blocks(self, observation: Tensor, state: Tensor | None) -> Tensor:
        rows = observation.flatten(0, 1)
        size = max(1, _ENTRIES_IN_CACHE // rows.shape[1]) if rows.is_cpu else len(rows)
        blocks = rows.split(size)
        states = [None] * len(blocks) if state is None else state.flatten(0, 1).split(size)
        values = [self._critic_step(observation=x, state=s) for x, s in zip(blocks, states, strict=True)]
        return torch.cat([each["value"] for each in values]).view(observation.shape[:2])

    def _values_at(self, observation: Tensor, state: Tensor | None) -> Tensors:
        return {"value": _step(self.critic, self.trunk(observation), state)[0][..., 0]}
