"""Implicit Q-learning (Kostrikov et al. 2021), which learns from a recording alone. `N` is the batch size."""

import math
from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.modules.toolkit import (
    Adam,
    EnvSpec,
    NetworkSettings,
    ObservationNormalizer,
    OfflineAlgorithm,
    RunningMoments,
    Schedule,
    ValueScale,
    actor_and_critic,
    build_network,
    distribution_for,
    masked,
    observation_normalizer,
    require,
    require_fraction,
    require_no_memory,
    require_non_negative,
    require_positive,
    scheduled,
    td_target,
    unread_groups,
)

_LARGEST_WEIGHT = 100.0
_LEAST_LOG_STD = -3.0
"""In standard deviations of the recorded actions. It keeps the loss of a deterministic recording finite."""


def expectile_loss(advantage: Tensor, expectile: float) -> Tensor:
    """Return the squared error, weighted by `expectile` where it is positive and by the rest elsewhere."""
    return (expectile - (advantage < 0).float()).abs() * advantage.square()


def advantage_weight(advantage: Tensor, beta: float) -> Tensor:
    """Return min(exp(beta * advantage), 100)."""
    return (beta * advantage).clamp(max=math.log(_LARGEST_WEIGHT)).exp()


class IQL(OfflineAlgorithm):
    """Clones the recorded actions that did better than usual. It never values an action outside the data."""

    abilities = frozenset(["float images", "masks"])
    fixed_settings = ("hidden_sizes", "normalize_observations", "normalize_rewards", "actor", "critic")

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        learning_rate_schedule: Schedule = "cosine",
        batch_size: int = 256,
        gamma: float = 0.99,
        expectile: float = 0.7,
        beta: float = 3.0,
        target_rate: float = 0.02,
        hidden_sizes: tuple[int, ...] = (128, 128),
        normalize_observations: bool = True,
        normalize_rewards: bool = True,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`.
            batch_size: Transitions in an update, on each rank.
            gamma: Discount per env step.
            expectile: The paper's tau. At 0.5 a state's value is that of the mean recorded action, and
                towards 1 that of the best.
            beta: How strongly the actor prefers actions with a high advantage. 0 clones all alike.
            target_rate: Polyak averaging's tau: how far the target critics move in each update.
            hidden_sizes: Hidden layers of the actor, of the value network and of each critic.
            normalize_observations: Standardise observations on the recording. Images never are.
            normalize_rewards: Take the units out of values, and have `beta` apply to advantages in their
                standard deviations. Else both are in the reward's units.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            actor: The actor's inputs, encoders and body, where they are not the defaults.
            critic: The same for the critics and the value network.
        """
        super().__init__(batch_size=batch_size, compile=compile)
        require_positive(learning_rate=learning_rate, target_rate=target_rate, hidden_sizes=hidden_sizes)
        require_fraction(gamma=gamma, target_rate=target_rate)
        require_non_negative(beta=beta)
        require(0 < expectile < 1, f"expectile must be above 0 and below 1, but is {expectile}")
        self.learning_rate = learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.gamma = gamma
        self.expectile = expectile
        self.beta = beta
        self.target_rate = target_rate
        self.hidden_sizes = hidden_sizes
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)
        require_no_memory(self, self.actor_settings, self.critic_settings)
        self.clone_settings = {"activation": self.actor_settings.activation or "relu", "action_bound": "clip"}

    def build(self, spec: EnvSpec) -> None:
        self.require_budget_for(self.learning_rate_schedule)
        groups, actions, sizes = spec.groups, spec.action_size, self.hidden_sizes
        self.normalizer = observation_normalizer(groups, self.normalize_observations)
        self.action_scale = None if spec.discrete else RunningMoments(actions)
        self.value_scale = ValueScale(self.gamma) if self.normalize_rewards else None
        self.actor = build_network(groups, self.actor_settings, actions, sizes)
        self.distribution = distribution_for(spec, initial_log_std=0.0)
        self.value = build_network(groups, self.critic_settings, 1, sizes)
        outputs, extra = (actions, 0) if spec.discrete else (1, actions)
        self.critics = build_network(
            groups, self.critic_settings, outputs, sizes, extra_size=extra, members=2
        )
        self.target_critics = self.make_target(self.critics)
        self.unread_groups = unread_groups(groups, self.actor_settings)

    def configure_optimizers(self) -> Adam:
        """The three losses share no weights, so one Adam steps as three would."""
        self.optimizer = Adam(self.parameters(), self.learning_rate)
        return self.optimizer

    def standardized(self, action: Tensor) -> Tensor:
        scale = self.action_scale
        return (action - scale.shift) / scale.scale if scale else action

    def restored(self, action: Tensor) -> Tensor:
        """Invert `standardized`."""
        scale = self.action_scale
        return scale.shift + scale.scale * action if scale else action

    def greedy(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        output = masked(self.actor(self.normalizer(observation)), action_mask, self.spec)
        return self.restored(self.distribution.mode(output))

    def exploration_noise(self, envs: int) -> Tensor:
        return self.distribution.noise((envs, self.spec.action_size), self.generator, self.device)

    def explore(
        self, observation: Tensor, noise: Tensor, action_mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        output = masked(self.actor(self.normalizer(observation)), action_mask, self.spec)
        return {"action": self.restored(self.distribution.sample(output, noise)[0])}

    def learn(self, chunk: TensorDict) -> None:
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])
        if self.action_scale:
            self.action_scale.update(chunk["action"])
        if self.value_scale:
            self.value_scale.observe(chunk["reward"], chunk["terminated"])
        rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.optimizer.set_learning_rate(rate)
        self.record({"learning_rate": rate})
        for batch in self.batches(chunk):
            self.updater(**batch)

    def q_values(self, critics: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        """Return both critics' values, [2, N]."""
        if self.spec.discrete:
            return torch.sum(critics(features) * nn.functional.one_hot(action, self.spec.action_size), -1)
        return torch.squeeze(critics(torch.cat([features, action], dim=-1)), -1)

    def losses(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        action_mask: Tensor | None = None,
    ) -> dict[str, Tensor]:
        features = self.normalizer(observation)
        action = self.standardized(action)
        with torch.no_grad():
            reward = self.value_scale(reward, terminated) if self.value_scale else reward
            next_value = self.value(self.normalizer(next_observation))[:, 0]
            target = td_target(reward, next_value, terminated, self.gamma)
            least_q = torch.minimum(*self.q_values(self.target_critics, features, action))
        q = self.q_values(self.critics, features, action)
        advantage = least_q - self.value(features)[:, 0]
        scaled_advantage = advantage.detach()
        if self.value_scale:
            scaled_advantage = scaled_advantage / (scaled_advantage.square().mean() + 1e-12).sqrt()
        log_prob = self.distribution.log_prob(masked(self.actor(features), action_mask, self.spec), action)
        return {
            "loss/value": expectile_loss(advantage, self.expectile).mean(),
            "loss/critic": (q - target).square().mean(-1).sum(),
            "loss/actor": -(advantage_weight(scaled_advantage, self.beta) * log_prob).mean(),
            "q_value": self.value_scale.in_env_units(q.mean()) if self.value_scale else q.mean(),
        }

    def update(self, **batch: Tensor) -> dict[str, Tensor]:
        metrics = self.losses(**batch)
        norm = self.optimizer.minimize(metrics["loss/value"] + metrics["loss/critic"] + metrics["loss/actor"])
        for log_std in self.distribution.parameters():
            log_std.detach().clamp_(min=_LEAST_LOG_STD)
        self.move_target(self.target_critics, self.critics, self.target_rate)
        return metrics | {"grad_norm": norm}
