"""Recurrent Q-learning from replayed sequences: R2D2 (Kapturowski et al. 2019).

`B` envs while acting; `N` sequences of `T` steps while learning.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.devices import upload
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.seeds import seed_for
from rollforge.datamodules.off_policy import SequenceDataModule
from rollforge.datamodules.protocols import StepContext, Tensors
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.core.off_policy import OffPolicyAlgorithm
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.policy import Shapes
from rollforge.modules.core.targets import move_target
from rollforge.modules.losses import r2d2 as maths
from rollforge.modules.networks.builder import memory_shape
from rollforge.modules.networks.distributions import allowed_outputs, masked
from rollforge.modules.networks.encoder import Encoder, pixel_normalizer, unread_groups
from rollforge.modules.networks.normalizer import ObservationNormalizer, observation_normalizer
from rollforge.modules.networks.recurrent_q import RecurrentQNetwork
from rollforge.modules.networks.return_scale import RewardRange
from rollforge.modules.networks.settings import NetworkSettings, one_network

_BELOW_ONE = 1 - 2**-24
"""The largest float32 below 1."""


class R2D2(OffPolicyAlgorithm):
    """Double Q-learning with a recurrent, dueling network and prioritized replay, for discrete actions.

    The network also reads the previous action and the env's previous reward, both while it acts and while
    it learns. That reward reads as 0 where a callback replaces it.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = (
        "conv_channels",
        "hidden_sizes",
        "lstm_size",
        "recurrent",
        "value_rescale",
        "standardize_pixels",
        "least_pixel_spread",
        "normalize_observations",
        "normalize_rewards",
        "actor",
        "critic",
    )
    abilities = frozenset(["float images", "masks"])
    data_class = SequenceDataModule
    data_defaults: ClassVar[dict[str, Any]] = {
        "num_envs": 16,
        "chunk_steps": 16,
        "capacity": 200_000,
        "burn_in": 4,
        "length": 16,
        "period": 8,
    }
    counters = (*OffPolicyAlgorithm.counters, "updates")
    replayed_fields = (*OffPolicyAlgorithm.replayed_fields, "env_reward")
    conditioning_size = 2
    updates: Tensor
    reads_reward: Tensor
    """False until the first chunk has shown that no callback replaces the env's reward."""

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        batch_size: int = 32,
        updates_per_step: float = 0.03125,
        gamma: float = 0.99,
        n_step: int = 5,
        value_rescale: float | None = 1e-3,
        target_every: int = 25,
        target_rate: float = 1.0,
        max_grad_norm: float | None = 40.0,
        adam_eps: float = 1e-4,
        epsilon: float = 0.4,
        epsilon_spread: float = 8.0,
        final_epsilon: float | None = None,
        epsilon_steps: int = 100_000,
        eval_epsilon: float = 0.01,
        conv_channels: tuple[int, ...] = (32, 64, 64),
        standardize_pixels: bool = False,
        hidden_sizes: tuple[int, ...] = (64,),
        lstm_size: int = 64,
        recurrent: bool = True,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        least_pixel_spread: float = 16.0,
        normalize_observations: bool = True,
        normalize_rewards: bool = True,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate.
            batch_size: Sequences in an update, on each rank.
            updates_per_step: Gradient steps per env step of one rank.
            gamma: Discount per env step.
            n_step: Rewards in a target, before it bootstraps.
            value_rescale: The linear term of h, the square-root scale of Q-values. Null learns them raw.
            target_every: Updates between moves of the target network.
            target_rate: Polyak averaging's tau: how far it then moves. 1 copies.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            adam_eps: Added to Adam's denominator.
            epsilon: The probability of a random action, in the first env and at the start.
            epsilon_spread: Env i of E takes epsilon to the power 1 + spread * i / (E - 1). 0 gives all one.
            final_epsilon: Lower epsilon linearly to this. Null keeps it constant.
            epsilon_steps: Env steps that this takes.
            eval_epsilon: The probability of a random action in evaluation.
            conv_channels: Widths of the convolutions, if observations are images. [] has none.
            standardize_pixels: Scale each pixel by its running statistics, and not by 255.
            hidden_sizes: Linear layers before the LSTM.
            lstm_size: Width of the LSTM, and of each dueling branch.
            recurrent: False clears the LSTM's state before every step.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            actor: The Q network's inputs, encoders, memory and body, where they are not the defaults.
            critic: Another name for `actor`, since the Q network is both.
            least_pixel_spread: The least standard deviation by which `standardize_pixels` divides. With a
                small one, a faint sprite stands out as much as a bright one.
            normalize_observations: Standardise observations other than images with running statistics.
            normalize_rewards: Divide rewards by the largest absolute one so far.
        """
        super().__init__(
            batch_size=batch_size,
            updates_per_step=updates_per_step,
            compile=compile,
            gamma=gamma,
            n_step=n_step,
        )
        require_positive(learning_rate=learning_rate, value_rescale=value_rescale)
        require_positive(target_every=target_every, target_rate=target_rate, max_grad_norm=max_grad_norm)
        require_positive(adam_eps=adam_eps, epsilon_steps=epsilon_steps, lstm_size=lstm_size)
        require_positive(conv_channels=conv_channels, hidden_sizes=hidden_sizes)
        require_positive(least_pixel_spread=least_pixel_spread)
        require_non_negative(epsilon_spread=epsilon_spread)
        require_fraction(target_rate=target_rate)
        require_fraction(epsilon=epsilon, final_epsilon=final_epsilon or 0, eval_epsilon=eval_epsilon)
        self.learning_rate = learning_rate
        self.max_grad_norm = max_grad_norm
        self.adam_eps = adam_eps
        self.value_rescale = value_rescale
        self.target_every = target_every
        self.target_rate = target_rate
        self.epsilon = epsilon
        self.epsilon_spread = epsilon_spread
        self.final_epsilon = final_epsilon
        self.epsilon_steps = epsilon_steps
        self.eval_epsilon = eval_epsilon
        self.conv_channels = conv_channels
        self.standardize_pixels = standardize_pixels
        self.least_pixel_spread = least_pixel_spread
        self.hidden_sizes = hidden_sizes
        self.lstm_size = lstm_size
        self.recurrent = recurrent
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.network_settings = one_network(actor, critic)
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self.register_buffer("reads_reward", torch.tensor(False))

    @property
    def data(self) -> SequenceDataModule:
        return cast(SequenceDataModule, super().data)

    def build(self, spec: EnvSpec) -> None:
        require(spec.discrete, "R2D2 needs discrete actions, but this env's are continuous: use SAC or PPO")
        self.replayed_fields = type(self).replayed_fields
        if spec.action_mask:
            self.replayed_fields += ("next_action_mask",)
        self.normalizer = observation_normalizer(spec.groups, self.normalize_observations)
        self.reward_normalizer = RewardRange() if self.normalize_rewards else nn.Identity()
        self.env_reward_normalizer = RewardRange() if self.normalize_rewards else nn.Identity()
        self.pixels = pixel_normalizer(spec, self.standardize_pixels, self.least_pixel_spread)
        given = self.network_settings
        memory = given.memory if given.has_memory else "lstm"
        settings = dataclasses.replace(given, memory=memory, memory_size=given.memory_size or self.lstm_size)
        sizes = self.hidden_sizes if given.hidden_sizes is None else given.hidden_sizes
        encoder = Encoder(
            spec.groups, self.conv_channels, sizes, given.activation or "relu", True, self.pixels, given
        )
        recurrent = self.recurrent and given.memory != "none"
        context_size = spec.action_size + 1 + self.conditioning_size
        self.network = RecurrentQNetwork(encoder, settings, spec.action_size, context_size, recurrent)
        self.unread_groups = unread_groups(spec.groups, given)
        self.target_network = self.make_target(self.network, shared=[self.pixels] if self.pixels else [])

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(
            self.network.parameters(), self.learning_rate, self.max_grad_norm, self.adam_eps
        )
        return self.optimizer

    def epsilons(self, envs: int) -> Array:
        """Return this rank's part of the ladder, which spans the envs of all ranks."""
        base = self.epsilon
        if self.final_epsilon is not None:
            base += (self.final_epsilon - base) * min(1.0, self.data.env_steps / self.epsilon_steps)
        rungs = np.linspace(0, 1, envs * ranks.world_size())[ranks.rank() :: ranks.world_size()]
        return np.asarray(base ** (1 + self.epsilon_spread * rungs))

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return 1 / data.num_envs  # it is the steps of acting that compiling speeds up

    def context(self, steps: Mapping[str, Tensor]) -> Tensor:
        """Return what the network reads beside the observation. An action of -1 stands for none."""
        action = steps["previous_action"]
        one_hot = action[..., None] == torch.arange(self.spec.action_size, device=action.device)
        reward = torch.where(self.reads_reward, self.env_reward_normalizer(steps["previous_reward"]), 0.0)
        return torch.cat([one_hot, reward[..., None], self.conditioning(steps)], dim=-1)

    def conditioning(self, steps: Mapping[str, Tensor]) -> Tensor:
        """Return `conditioning_size` further inputs for each step. Here they are the constants 0 and 1."""
        zeros = torch.zeros_like(steps["previous_reward"])
        return torch.stack([zeros, zeros + 1], dim=-1)

    def state_shapes(self, explore: bool) -> Shapes:
        return {"state": memory_shape(self.network)}

    def step_noise(self, envs: int, memory: dict[str, Any], explore: bool) -> Tensors:
        """Return a uniform number for each env that acts at random, and -1 for the others."""
        if explore:
            uniform = torch.rand(2, envs, generator=self.generator).numpy()
        else:
            memory["clock"] = memory.get("clock", np.zeros(envs, np.int64)) + 1
            uniform = np.random.default_rng(seed_for("eval epsilon", memory["clock"][0])).random((2, envs))
        epsilon = self.epsilons(envs) if explore else self.eval_epsilon
        choice = np.where(uniform[0] < epsilon, np.minimum(uniform[1], _BELOW_ONE), -1)
        return {"choice": upload(choice.astype(np.float32), self.device)}

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        if "previous_action" not in inputs:  # the first step after a restart
            zeros = torch.zeros_like(inputs["is_first"], dtype=torch.float32)
            inputs = inputs | {"previous_action": zeros.long() - 1, "previous_reward": zeros}
        observation = self.normalizer(inputs["observation"])
        q, hidden = self.network(observation[:, None], self.context(inputs)[:, None], state["state"])
        mask = inputs.get("action_mask")
        action = masked(q[:, 0], mask, self.spec).argmax(-1)
        if noise:
            allowed = torch.ones_like(q[:, 0]) if mask is None else allowed_outputs(mask, self.spec)
            counts = allowed.float().cumsum(-1)
            random = (counts <= noise["choice"][:, None] * counts[:, -1:]).sum(-1)
            action = torch.where(noise["choice"] < 0, action, random)
        return {"action": action}, {"state": hidden}

    def make_deterministic(self) -> None:
        self.eval_epsilon = 0.0

    def on_env_step(self, context: StepContext) -> None:
        goes_on = ~context.inputs["is_first"]
        step = context.transition
        context.inputs["previous_action"] = np.where(goes_on, step["action"], -1)
        context.inputs["previous_reward"] = np.where(goes_on, step["reward"], np.float32(0))

    def exported_inputs(self) -> Shapes:
        return {"reward": (), "state": (math.prod(memory_shape(self.network)) + 1,)}

    def exported_step(self, observation: Tensor, reward: Tensor, state: Tensor, **inputs: Tensor) -> Tensors:
        """The exported `state` is the hidden state, and then the previous action plus 1."""
        previous = state[:, -1].long() - 1
        inputs["previous_action"] = previous
        inputs["previous_reward"] = torch.where(previous >= 0, reward, 0.0)
        outputs = super().exported_step(observation, state=state[:, :-1], **inputs)
        outputs["next_state"] = torch.cat([outputs["next_state"], outputs["action"][:, None] + 1.0], dim=1)
        return outputs

    def learn(self, chunk: TensorDict) -> None:
        self.optimizer.set_learning_rate(self.learning_rate)
        self.record({"learning_rate": self.learning_rate, "epsilon": self.epsilons(len(chunk)).mean()})
        self._update_normalizers(chunk)
        done = int(self.updates)
        due = self.updates_due()
        for count in range(done + 1, done + due + 1):
            batch = self.apply_sample_hooks(self.sample_sequences(count - 1))
            priority = torch.empty_like(batch["weight"])
            self.updater(priority=priority, **dict(batch.items()))
            self.data.replay.prioritize(batch["slot"], priority)
            if count % self.target_every == 0:
                move_target(self.target_network, self.network, self.target_rate)
        self.updates += due

    def _update_normalizers(self, chunk: TensorDict) -> None:
        self.reads_reward.fill_(not self.reward_pipeline.replaces_env_reward(self))
        if self.pixels:
            self.pixels.observe(chunk["observation"])
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])
        if isinstance(self.reward_normalizer, RewardRange):
            self.reward_normalizer.update(chunk["reward"])
        if isinstance(self.env_reward_normalizer, RewardRange):
            self.env_reward_normalizer.update(chunk["env_reward"])

    def sample_sequences(self, updates_so_far: int) -> TensorDict:
        """Draw one update's sequences, with the inputs that the network had while it acted."""
        batch = self.data.sample(self.batch_size, updates_so_far, self.generator)
        batch["previous_action"].masked_fill_(batch["is_first"], -1)
        batch["previous_reward"] = batch.pop("previous_env_reward")
        return batch.exclude("previous_terminated")

    def with_current_rewards(self, steps: TensorDict) -> TensorDict:
        if self.reward_pipeline.stale_stages(self):  # a sequence's last place is never a valid step
            steps["next_observation"] = steps["observation"].roll(-1, dims=1)
        steps = super().with_current_rewards(steps).exclude("next_observation")
        return steps.set("reward", torch.where(steps["valid"], steps["reward"], 0.0))

    def unroll(self, network: RecurrentQNetwork, batch: Mapping[str, Tensor]) -> Tensor:
        """Burn in from the stored state. Return Q of the learning steps and one more, [N, T + 1, actions]."""
        burn_in = self.data.burn_in
        observation = self.normalizer(batch["observation"])
        context = self.context(batch)
        state = batch["state"]
        if burn_in:
            with torch.no_grad():
                _, state = network.rnn_forward(observation[:, :burn_in], context[:, :burn_in], state)
            state = state.masked_fill(batch["opens_episode"][:, None, None], 0.0)
        return network.forward(observation[:, burn_in:], context[:, burn_in:], state)[0]

    def reward_and_discount(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor | float]:
        """Return the reward that each step of a batch is learned from, and the sequences' discount."""
        return self.reward_normalizer(batch["reward"]), self.gamma

    @torch.no_grad()
    def q_target(self, q: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the rescaled n-step targets of double Q-learning, [N, T], given the online network's Q."""
        learned = slice(self.data.burn_in, -1)
        mask = batch["next_action_mask"][:, learned] if self.spec.action_mask else None
        best = masked(q[:, 1:], mask, self.spec).argmax(-1, keepdim=True)
        next_value = self.unroll(self.target_network, batch)[:, 1:].gather(-1, best)[..., 0]
        if self.value_rescale:
            next_value = maths.unscale(next_value, self.value_rescale)
        reward, gamma = self.reward_and_discount(batch)
        ends = batch["terminated"][:, learned], batch["valid"][:, learned]
        target = maths.n_step_returns(reward[:, learned], next_value, *ends, gamma, self.n_step)
        return maths.rescale(target, self.value_rescale) if self.value_rescale else target

    def q_loss(self, error: Tensor, valid: Tensor, weight: Tensor) -> Tensor:
        """Return the loss of TD errors, [N, T], that are 0 outside `valid`, under importance weights [N]."""
        return (weight[:, None] * error.square()).sum() / valid.sum()

    def update(self, priority: Tensor, **batch: Tensor) -> dict[str, Tensor]:
        """Take a step, and write each sequence's new priority to `priority`."""
        learned = slice(self.data.burn_in, -1)
        valid = batch["valid"][:, learned]
        q = self.unroll(self.network, batch)
        taken = q[:, :-1].gather(-1, batch["action"][:, learned, None])[..., 0]
        error = torch.where(valid, self.q_target(q, batch) - taken, 0.0)
        loss = self.q_loss(error, valid, batch["weight"])
        priority.copy_(maths.sequence_priority(error.detach(), valid))
        return {
            "grad_norm": self.optimizer.minimize(loss),
            "loss/q": loss,
            "q_value": torch.where(valid, taken, 0.0).sum() / valid.sum(),
            "td_error": error.abs().sum() / valid.sum(),
        }
