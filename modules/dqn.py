"""Deep Q-learning (Mnih et al. 2015): double, dueling, n-step and prioritized. `N` rows and `A` actions."""

from typing import Any, ClassVar, Literal, cast

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.modules.toolkit import (
    Adam,
    EnvSpec,
    NetworkSettings,
    ObservationNormalizer,
    OffPolicyAlgorithm,
    ReturnScale,
    Schedule,
    build_network,
    discount_for,
    masked,
    observation_normalizer,
    one_network,
    pixel_normalizer,
    require,
    require_fraction,
    require_losses,
    require_positive,
    scheduled,
    td_target,
    unread_groups,
)

_LEAST_PRIORITY = 0.01
_USUAL_BUDGET = 1_000_000


class DQN(OffPolicyAlgorithm):
    """Learns the value of each discrete action from a replay, and takes the best one."""

    abilities = frozenset(["float images", "masks"])
    data_defaults: ClassVar[dict[str, Any]] = {"num_envs": 4, "chunk_steps": 16, "capacity": 100_000}
    counters = (*OffPolicyAlgorithm.counters, "updates")
    fixed_settings = (
        "conv_channels",
        "hidden_sizes",
        "layer_norm",
        "dueling",
        "priority_exponent",
        "normalize_observations",
        "normalize_rewards",
        "standardize_pixels",
        "actor",
        "critic",
    )
    updates: Tensor

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        learning_rate_schedule: Schedule = "linear",
        batch_size: int = 128,
        updates_per_step: float = 0.25,
        gamma: float | None = None,
        n_step: int = 3,
        double: bool = True,
        dueling: bool = True,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        target_every: int = 50,
        target_rate: float = 1.0,
        epsilon: float = 1.0,
        final_epsilon: float = 0.05,
        epsilon_steps: int | None = None,
        max_grad_norm: float | None = 10.0,
        adam_eps: float = 1e-8,
        conv_channels: tuple[int, ...] = (32, 64, 64),
        hidden_sizes: tuple[int, ...] = (128, 128),
        layer_norm: bool = True,
        normalize_observations: bool = True,
        normalize_rewards: bool = True,
        standardize_pixels: bool = False,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`.
            batch_size: Transitions in an update, on each rank.
            updates_per_step: Gradient steps per env step of one rank. It may be a fraction.
            gamma: Discount per env step. Null takes 1 - 5 / the env's time limit, within 0.98 and 0.995.
            n_step: Rewards in a target, before it bootstraps. An episode's end cuts the sum short.
            double: The network chooses a target's action, and the target network values it. Else the target
                network does both.
            dueling: A Q-value is the state's value plus the action's advantage over the mean action.
            priority_exponent: A transition is replayed in proportion to its TD error to this power. 0 replays
                uniformly.
            importance_exponent: How far the loss's weights undo that at the start. It rises to 1.
            target_every: Updates between moves of the target network.
            target_rate: Polyak averaging's tau: how far it then moves. 1 copies.
            epsilon: The probability of a random action at the start.
            final_epsilon: The probability that it falls to, linearly.
            epsilon_steps: The env steps that this fall takes. Null takes a tenth of `run.total_steps`.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            adam_eps: Added to Adam's denominator.
            conv_channels: Widths of the convolutions of any images. [] has none.
            hidden_sizes: The hidden layers that follow.
            layer_norm: Normalise those layers. Without it, the values may grow without bound.
            normalize_observations: Standardise observations with running statistics. Images stay as they are.
            normalize_rewards: Scale rewards so that returns have a standard deviation of 10.
            standardize_pixels: Scale each pixel by its running statistics, so that a small sprite stands out.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            actor: The Q network's inputs, encoders and body, where they are not the defaults.
            critic: Another name for `actor`, since the Q network is both.
        """
        super().__init__(
            batch_size=batch_size,
            updates_per_step=updates_per_step,
            compile=compile,
            n_step=n_step,
        )
        require_fraction(gamma=gamma)
        self.gamma = cast(float, gamma)  # `build` replaces a null
        require_positive(learning_rate=learning_rate, max_grad_norm=max_grad_norm, adam_eps=adam_eps)
        require_positive(target_every=target_every, target_rate=target_rate, hidden_sizes=hidden_sizes)
        require_positive(epsilon_steps=epsilon_steps, conv_channels=conv_channels)
        require_fraction(epsilon=epsilon, final_epsilon=final_epsilon, target_rate=target_rate)
        require_fraction(priority_exponent=priority_exponent, importance_exponent=importance_exponent)
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.double_q = double
        self.dueling = dueling
        self.priority_exponent = priority_exponent
        self.importance_exponent = importance_exponent
        self.target_every = target_every
        self.target_rate = target_rate
        self.epsilon = epsilon
        self.final_epsilon = final_epsilon
        self.epsilon_steps = epsilon_steps
        self.max_grad_norm = max_grad_norm
        self.adam_eps = adam_eps
        self.conv_channels = conv_channels
        self.hidden_sizes = hidden_sizes
        self.layer_norm = layer_norm
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.standardize_pixels = standardize_pixels
        self.network_settings = one_network(actor, critic)
        require(not self.network_settings.has_memory, "DQN has no memory: use R2D2, which is DQN with one")
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    def build(self, spec: EnvSpec) -> None:
        self.gamma = discount_for(spec.max_episode_steps, self.gamma)
        require(spec.discrete, "DQN needs discrete actions, but this env's are continuous: use SAC or PPO")
        if spec.action_mask:
            self.replayed_fields = (*type(self).replayed_fields, "next_action_mask")
        settings, outputs = self.network_settings, spec.action_size + self.dueling
        self.normalizer = observation_normalizer(spec.groups, self.normalize_observations)
        self.pixels = pixel_normalizer(spec, self.standardize_pixels)
        self.network = build_network(
            spec.groups,
            settings,
            outputs,
            self.hidden_sizes,
            conv_channels=self.conv_channels,
            pixels=self.pixels,
            members=1,
            layer_norm=self.layer_norm,
        )
        self.target_network = self.make_target(self.network, shared=[self.pixels] if self.pixels else [])
        self.return_scale = ReturnScale(self.gamma) if self.normalize_rewards else None
        self.unread_groups = unread_groups(spec.groups, settings)

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(
            self.network.parameters(), self.learning_rate, self.max_grad_norm, self.adam_eps
        )
        return self.optimizer

    @property
    def reward_unit(self) -> Tensor | float:
        """The env's reward that the network counts as 1."""
        return self.return_scale.unit if self.return_scale else 1.0

    @property
    def current_epsilon(self) -> float:
        steps = self.epsilon_steps or (self.total_steps or _USUAL_BUDGET) / 10
        fallen = min(1.0, self.data.env_steps / steps) if self.data.is_training else 1.0
        return self.epsilon + (self.final_epsilon - self.epsilon) * fallen

    def q_values(self, network: nn.Module, observation: Tensor) -> Tensor:
        """Return the value of each action, [N, A], in units of `reward_unit`."""
        output: Tensor = network(self.normalizer(observation))[0]
        if not self.dueling:
            return output
        value, advantage = output[:, :1], output[:, 1:]
        return value + advantage - advantage.mean(-1, keepdim=True)

    def greedy(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        return masked(self.q_values(self.network, observation), action_mask, self.spec).argmax(-1)

    def exploration_noise(self, envs: int) -> Tensor:
        """Return a random score for each action in the envs that act at random, and 0 in the others."""
        uniform = torch.rand(envs, 1 + self.spec.action_size, **self.draw())
        return (1 - uniform[:, 1:]) * (uniform[:, :1] < self.current_epsilon)

    def explore(
        self, observation: Tensor, noise: Tensor, action_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        scores = torch.where(noise > 0, noise, self.q_values(self.network, observation))
        return {"action": masked(scores, action_mask, self.spec).argmax(-1)}

    def learn(self, chunk: TensorDict) -> None:
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(self.data.with_prior(chunk["observation"], self.generator))
        if self.pixels:
            self.pixels.observe(chunk["observation"])
        rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.optimizer.set_learning_rate(rate)
        self.record({"learning_rate": rate, "epsilon": self.current_epsilon})
        updates = int(self.updates)
        for batch in self.scaled_batches(chunk, self.return_scale):
            self.updater(**batch)
            updates += 1
            if updates % self.target_every == 0:
                self.move_target(self.target_network, self.network, self.target_rate)
        self.updates.fill_(updates)

    @torch.no_grad()
    def next_value(self, next_observation: Tensor, next_action_mask: Tensor | None) -> Tensor:
        """Return the target network's value of the best allowed action, [N]."""
        values = self.q_values(self.target_network, next_observation)
        scores = self.q_values(self.network, next_observation) if self.double_q else values
        best = masked(scores, next_action_mask, self.spec).argmax(-1, keepdim=True)
        return values.gather(-1, best)[:, 0]

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Return each transition's loss, [N]."""
        return nn.functional.huber_loss(q, target, reduction="none")

    def update(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        next_action_mask: Tensor | None = None,
        discount: Tensor | None = None,
        weight: Tensor | None = None,
        priority: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Take a gradient step, and write each transition's new priority to `priority`."""
        next_value = self.next_value(next_observation, next_action_mask)
        gamma = self.gamma if discount is None else discount
        target = td_target(reward / self.reward_unit, next_value, terminated, gamma)
        q = self.q_values(self.network, observation).gather(-1, action[:, None])[:, 0]
        losses = self.critic_loss(q, target)
        require_losses(losses)
        loss = losses.mean() if weight is None else (weight * losses).sum() / weight.sum()
        error = (q - target).detach().abs()
        if priority is not None:
            priority.copy_(error + _LEAST_PRIORITY)
        return {
            "grad_norm": self.optimizer.minimize(loss),
            "loss/q": loss,
            "q_value": q.mean() * self.reward_unit,
            "td_error": error.mean() * self.reward_unit,
        }
