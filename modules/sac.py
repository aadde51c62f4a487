"""Soft actor-critic (Haarnoja et al. 2018). `N` is the batch size and `A` the action size."""

import math
from typing import Any, ClassVar, Literal, cast

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.modules.toolkit import (
    MEMORY_GROUPS,
    Adam,
    EnvSpec,
    HistoryAlgorithm,
    NetworkSettings,
    ObservationNormalizer,
    PointCloud,
    ReturnScale,
    RolloutDataModule,
    Schedule,
    SquashedActor,
    WarmStart,
    actor_and_critic,
    build_network,
    discount_for,
    from_gaussian,
    header,
    observation_normalizer,
    require_bounded_actions,
    require_fraction,
    require_positive,
    scheduled,
    td_target,
    unread_groups,
)

_TEMPERATURE_OF_CLONES = 0.002
"""A learned temperature rises from here. From the usual one, entropy would outweigh what was cloned."""


class SAC(HistoryAlgorithm):
    """Off-policy learning of a maximum-entropy policy, for bounded continuous actions."""

    abilities = frozenset(["float images"])
    fine_tunes_clones = True
    first_share = 0.002  # no clipped ratio holds it back, and a few whole steps can undo a clone
    initial_settings: ClassVar[dict[str, str | None]] = {
        "temperature": "log_temperature",
        "point_cloud.encoder": None,
        "point_cloud.pretraining": None,
    }
    fixed_settings = (
        "hidden_sizes",
        "layer_norm",
        "normalize_observations",
        "normalize_rewards",
        "actor",
        "critic",
        "sequence_steps",
        "goal_as_turn",
        "point_cloud",
    )

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        critic_learning_rate: float | None = None,
        learning_rate_schedule: Schedule = "constant",
        batch_size: int = 128,
        updates_per_step: float = 1.0,
        gamma: float | None = None,
        target_rate: float = 0.01,
        temperature: float = 0.2,
        learn_temperature: bool = True,
        target_entropy: float | None = None,
        max_grad_norm: float | None = None,
        hidden_sizes: tuple[int, ...] = (128, 128),
        layer_norm: bool = True,
        normalize_observations: bool = True,
        normalize_rewards: bool = True,
        uniform_warmup: bool = True,
        compile: bool | Literal["auto"] = "auto",
        n_step: int | None = None,
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        sequence_steps: int = 16,
        goal_as_turn: bool = False,
        point_cloud: PointCloud | None = None,
        entropy_per_action: float = -0.2,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start, for the actor and the temperature.
            critic_learning_rate: Adam's rate for the critics. Null takes `learning_rate`.
            learning_rate_schedule: How the rates fall to 0 over `run.total_steps`.
            batch_size: Transitions in an update, on each rank.
            updates_per_step: Gradient steps per env step of one rank. It may be a fraction.
            gamma: Discount per env step. Null takes 1 - 5 / the env's time limit, within 0.98 and 0.995.
            target_rate: Polyak averaging's tau: how far the target critics move in each update.
            temperature: Weight of the entropy in the return, or its first value if it is learned.
            learn_temperature: Adjust the temperature to hold the entropy at `target_entropy`.
            target_entropy: In nats, for actions from -1 to 1. Null takes `entropy_per_action` for each.
            max_grad_norm: Limit on each network's gradient norm. Null turns it off.
            hidden_sizes: Hidden layers of the actor, and of each critic.
            layer_norm: Normalise the critics' hidden layers, which steadies high update ratios.
            normalize_observations: Standardise observations with running statistics.
            normalize_rewards: Scale rewards so that returns have a standard deviation of 10. A learned
                temperature is then in those units. A fixed one stays in the env's.
            uniform_warmup: Warm up with uniform actions. Else with the untrained actor's.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            n_step: Rewards in a target, before it bootstraps. Null takes 3, or 1 for a goal env.
            actor: The actor's inputs, encoders, memory and body, where they are not the defaults.
            critic: The critics' inputs, encoders, memory and body. The two share their encoders.
            sequence_steps: With a memory, the steps of a replayed sequence. Half as many go before them.
            goal_as_turn: Replace a goal's quaternion with the shortest rotation from the object's to it.
            point_cloud: Settings of a frozen PointNet, whose features are one more input. Null has none.
            entropy_per_action: The paper has -1, with which a policy often stops exploring too soon.
        """
        super().__init__(
            batch_size=batch_size,
            updates_per_step=updates_per_step,
            compile=compile,
        )
        require_positive(learning_rate=learning_rate, critic_learning_rate=critic_learning_rate)
        require_positive(temperature=temperature, max_grad_norm=max_grad_norm, hidden_sizes=hidden_sizes)
        require_positive(target_rate=target_rate, sequence_steps=sequence_steps, n_step=n_step)
        require_fraction(target_rate=target_rate, gamma=gamma)
        self.gamma = cast(float, gamma)  # `build` replaces a null
        self._n_step = n_step
        self.learning_rate = learning_rate
        self.critic_learning_rate = critic_learning_rate or learning_rate
        self.learning_rate_schedule = learning_rate_schedule
        self.max_grad_norm = max_grad_norm
        self.target_rate = target_rate
        self.temperature = temperature
        self.learn_temperature = learn_temperature
        self.target_entropy = target_entropy
        self.entropy_per_action = entropy_per_action
        self.uniform_warmup = uniform_warmup
        self.hidden_sizes = hidden_sizes
        self.layer_norm = layer_norm
        self.normalize_observations = normalize_observations
        self.normalize_rewards = normalize_rewards
        self.goal_as_turn = goal_as_turn
        self.point_cloud = point_cloud
        self.sequence_steps = sequence_steps
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)

    def check(self, data: RolloutDataModule) -> None:
        super().check(data)
        self.require_budget_for(self.learning_rate_schedule)

    def build(self, spec: EnvSpec) -> None:
        require_bounded_actions(spec, type(self).__name__)
        self.gamma = discount_for(spec.max_episode_steps, self.gamma)
        self.n_step = self._n_step or (1 if spec.goal_size else 3)
        groups = self.use_goal_inputs(spec, self.goal_as_turn)
        groups, (actor, critic) = self.use_memories(
            groups, actor=self.actor_settings, critic=self.critic_settings
        )
        self.normalizer = observation_normalizer(
            groups, self.normalize_observations, unscaled=MEMORY_GROUPS.values()
        )
        gives_actions = bool(self.warm_start and self.warm_start.action_bound != "tanh")
        self.actor = SquashedActor(groups, actor, self.hidden_sizes, spec.action_size, gives_actions)
        self.unread_groups = () if self.goal_inputs else unread_groups(groups, actor)
        self.critics = build_network(
            groups,
            critic,
            1,
            self.hidden_sizes,
            extra_size=spec.action_size,
            members=2,
            layer_norm=self.layer_norm,
        )
        self.target_critics = self.make_target(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(self.temperature)))
        self.return_scale = ReturnScale(self.gamma) if self.normalize_rewards else None

    def configure_optimizers(self) -> list[Adam]:
        if not self.learn_temperature:  # the setting wins over a checkpoint's value
            self.log_temperature.detach().fill_(math.log(self.temperature))
        actor = [*self.actor.parameters(), *self.memory_parameters("actor")]
        critics = [*self.critics.parameters(), *self.memory_parameters("critic")]
        self.actor_optimizer = Adam(actor, self.learning_rate, self.max_grad_norm)
        self.critic_optimizer = Adam(critics, self.critic_learning_rate, self.max_grad_norm)
        self.temperature_optimizer = Adam([self.log_temperature], self.learning_rate)
        return [self.actor_optimizer, self.critic_optimizer, self.temperature_optimizer]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        settings = header(checkpoint).get("config", {}).get("model", {}).get("init_args", {})
        if settings.get("temperature", self.temperature) != self.temperature:  # a new one wins
            checkpoint["state_dict"]["log_temperature"] = torch.tensor(math.log(self.temperature))

    def adopt(self, start: WarmStart) -> None:
        self.actor_settings = start.actor_settings(self.actor_settings)
        self.normalize_observations = start.normalize_observations
        self.uniform_warmup = False

    def weights_from_clone(self, policy: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_gaussian(policy) | {"log_temperature": torch.tensor(math.log(_TEMPERATURE_OF_CLONES))}

    def greedy(self, observation: Tensor) -> Tensor:
        return self.actor.forward(self.normalizer(self.network_inputs(observation)))[0].tanh()

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        mean, log_std = self.actor(self.normalizer(self.network_inputs(observation)))
        return {"action": (mean + log_std.exp() * noise).tanh()}

    def learn(self, chunk: TensorDict) -> None:
        if isinstance(self.normalizer, ObservationNormalizer):
            observations = self.data.with_prior(chunk["observation"], self.generator)
            self.normalizer.update(self.network_inputs(observations, in_blocks=True))
        decay = scheduled(1.0, self.learning_rate_schedule, self.progress)
        self.actor_optimizer.set_learning_rate(decay * self.learning_rate)
        self.critic_optimizer.set_learning_rate(decay * self.critic_learning_rate)
        self.temperature_optimizer.set_learning_rate(decay * self.learning_rate)
        self.record({"learning_rate": decay * self.learning_rate})
        for batch in self.scaled_batches(chunk, self.return_scale):
            self.updater(**batch, **self.draw_noise())

    @property
    def reward_unit(self) -> Tensor | float:
        """The env's reward that the critics count as 1."""
        return self.return_scale.unit if self.return_scale else 1.0

    @property
    def entropy_weight(self) -> Tensor:
        """The temperature, in the critics' units."""
        temperature = self.log_temperature.detach().exp()
        return temperature if self.learn_temperature else temperature / self.reward_unit

    def draw_noise(self) -> dict[str, Tensor]:
        """Return the random numbers of one update."""
        return {"noise": self.randn(2, self.batch_size, self.spec.action_size)}

    def q_values(self, critics: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        """Return both critics' values, [2, ...], for normalised observations [..., O]."""
        values: Tensor = critics(torch.cat([features, action], dim=-1).flatten(0, -2))
        return values.view(2, *features.shape[:-1])

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Return the loss of both critics' values, [2, N], for their soft targets, [N]."""
        return (q - target).square().mean(-1).sum()

    def actor_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        """Return the actor's loss, given the lower value and the log-probability of its actions, [N] each."""
        return (self.entropy_weight * log_prob - q).mean()

    def update(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        noise: Tensor,
        discount: Tensor | None = None,
    ) -> dict[str, Tensor]:
        features = self.normalizer(observation)
        next_features = self.normalizer(next_observation)
        reward = reward / self.reward_unit
        with torch.no_grad():
            next_action, next_log_prob = self.actor.sample(next_features, noise[0])
            next_q = torch.minimum(*self.q_values(self.target_critics, next_features, next_action))
            gamma = self.gamma if discount is None else discount
            target = td_target(reward, next_q - self.entropy_weight * next_log_prob, terminated, gamma)
        q = self.q_values(self.critics, features, action)
        critic_loss = self.critic_loss(q, target)
        critic_grad_norm = self.critic_optimizer.minimize(critic_loss)

        fresh_action, log_prob = self.actor.sample(features, noise[1])
        fresh_q = torch.minimum(*self.q_values(self.critics, features, fresh_action))
        actor_loss = self.actor_loss(fresh_q, log_prob)
        return {
            "grad_norm/critic": critic_grad_norm,
            "grad_norm/actor": self.actor_optimizer.minimize(actor_loss),
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "q_value": q.mean() * self.reward_unit,
            "td_error": (q - target).abs().mean() * self.reward_unit,
            **self.finish_update(log_prob),
        }

    def finish_update(self, log_prob: Tensor) -> dict[str, Tensor]:
        """Step the temperature and move the target critics."""
        entropy = -log_prob.detach().mean()
        metrics = {"entropy": entropy, "temperature": self.log_temperature.detach().exp()}
        if self.learn_temperature:
            usual = self.entropy_per_action * self.spec.action_size
            wanted = usual if self.target_entropy is None else self.target_entropy
            metrics["loss/temperature"] = self.log_temperature * (entropy - wanted)
            self.temperature_optimizer.minimize(metrics["loss/temperature"])
        self.move_target(self.target_critics, self.critics, self.target_rate)
        return metrics
