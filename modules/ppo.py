"""Proximal policy optimisation (Schulman et al. 2017). `B` envs, `T` steps, `N = B * T` samples."""

import math
from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.datamodules.protocols import Arrays
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.algorithm import Algorithm
from rollforge.modules.losses.ppo import approximate_kl, clipped_policy_loss, clipped_value_loss, standardize
from rollforge.modules.losses.returns import explained_variance, generalized_advantage
from rollforge.modules.networks.distributions import ActionBound, ActionScaler, Categorical, Gaussian
from rollforge.modules.networks.mlp import MLP, Activation
from rollforge.modules.networks.normalizer import ObservationNormalizer, RunningMoments
from rollforge.modules.optimizer import Adam
from rollforge.modules.schedules import Schedule, scheduled


class PPO(Algorithm):
    """On-policy learning with a clipped probability ratio, for continuous or discrete actions."""

    fixed_settings = (
        "hidden_sizes",
        "shared_sizes",
        "activation",
        "orthogonal_init",
        "initial_log_std",
        "action_bound",
        "normalize_observations",
        "normalize_values",
    )

    def __init__(
        self,
        learning_rate: float = 3e-4,
        learning_rate_schedule: Schedule = "constant",
        epochs: int = 10,
        batch_size: int = 64,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        ratio_clip: float = 0.2,
        ratio_clip_schedule: Schedule = "constant",
        value_clip: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: float = 0.0,
        max_grad_norm: float | None = 0.5,
        recompute_advantages: bool = True,
        normalize_advantages: Literal["minibatch", "rollout", "none"] = "minibatch",
        normalize_values: bool = True,
        normalize_observations: bool = True,
        hidden_sizes: tuple[int, ...] = (64, 64),
        shared_sizes: tuple[int, ...] = (),
        activation: Activation = "tanh",
        orthogonal_init: bool = True,
        initial_log_std: float = -0.5,
        action_bound: ActionBound = "clip",
        compile: bool | Literal["auto"] = "auto",
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`.
            epochs: Passes over each rollout.
            batch_size: Transitions in a minibatch, on each rank. Each epoch skips a random remainder.
            gamma: Discount per env step.
            gae_lambda: GAE's trade between bias (0) and variance (1).
            ratio_clip: How far from 1 the probability ratio earns anything.
            ratio_clip_schedule: How `ratio_clip` falls to 0 over `run.total_steps`.
            value_clip: The same limit for the critic's output. Null turns it off.
            value_weight: Weight of the critic's loss, which is half its squared error.
            entropy_weight: Weight of the entropy bonus.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            recompute_advantages: Use the current critic in every epoch, not only in the first.
            normalize_advantages: The samples over which advantages are standardised.
            normalize_values: Have the critic predict returns in units of their running spread.
            normalize_observations: Standardise observations with running statistics.
            hidden_sizes: Hidden layers of the actor, and of the critic.
            shared_sizes: Layers of a trunk that comes before both.
            activation: Follows every hidden layer.
            orthogonal_init: Orthogonal weights, and an actor that starts near 0. Else PyTorch's default.
            initial_log_std: Log of the first exploration noise, where the action's range is -1 to 1.
            action_bound: How a raw action is kept within the env's bounds.
            compile: Compile the gradient step. `auto` does so on runs long enough to repay it.
        """
        super().__init__(compile)
        require_positive(learning_rate=learning_rate, epochs=epochs, batch_size=batch_size)
        require_positive(ratio_clip=ratio_clip, value_clip=value_clip, max_grad_norm=max_grad_norm)
        require_positive(hidden_sizes=hidden_sizes, shared_sizes=shared_sizes)
        require_non_negative(value_weight=value_weight, entropy_weight=entropy_weight)
        require_fraction(gamma=gamma, gae_lambda=gae_lambda)
        require(math.isfinite(initial_log_std), f"initial_log_std must be finite, but is {initial_log_std}")
        require(
            batch_size > 1 or normalize_advantages == "none",
            "batch_size must be at least 2 to normalise advantages",
        )
        self.learning_rate, self.learning_rate_schedule = learning_rate, learning_rate_schedule
        self.epochs, self.batch_size = epochs, batch_size
        self.gamma, self.gae_lambda = gamma, gae_lambda
        self.ratio_clip, self.ratio_clip_schedule, self.value_clip = (
            ratio_clip,
            ratio_clip_schedule,
            value_clip,
        )
        self.value_weight, self.entropy_weight, self.max_grad_norm = (
            value_weight,
            entropy_weight,
            max_grad_norm,
        )
        self.recompute_advantages, self.normalize_advantages = recompute_advantages, normalize_advantages
        self.normalize_values, self.normalize_observations = normalize_values, normalize_observations
        self.hidden_sizes, self.shared_sizes, self.activation = hidden_sizes, shared_sizes, activation
        self.orthogonal_init, self.initial_log_std = orthogonal_init, initial_log_std
        self.action_bound = action_bound

    def check(self, data: RolloutDataModule) -> None:
        require(
            self.batch_size <= data.chunk_size,
            f"model.batch_size is {self.batch_size}, but a rollout has only {data.chunk_size} transitions "
            f"(data.num_envs {data.num_envs} x data.chunk_steps {data.chunk_steps})",
        )
        self.require_budget_for(self.learning_rate_schedule, self.ratio_clip_schedule)

    def build(self, spec: EnvSpec) -> None:
        size = spec.observation_size
        self.normalizer = ObservationNormalizer(size) if self.normalize_observations else nn.Identity()
        self.returns = RunningMoments()
        self.trunk = MLP([size, *self.shared_sizes], self.activation, activate_output=True)
        features = self.shared_sizes[-1] if self.shared_sizes else size
        self.actor = MLP([features, *self.hidden_sizes, spec.action_size], self.activation)
        self.critic = MLP([features, *self.hidden_sizes, 1], self.activation)
        self.distribution = (
            Categorical() if spec.discrete else Gaussian(spec.action_size, self.initial_log_std)
        )
        self.to_env = ActionScaler(spec, self.action_bound)
        if self.orthogonal_init:
            self.trunk.init_orthogonal()
            self.actor.init_orthogonal(output_gain=0.01 * math.sqrt(2))
            self.critic.init_orthogonal()

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(self.parameters(), self.learning_rate, self.max_grad_norm)
        return self.optimizer

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return self.epochs / self.batch_size

    @torch.inference_mode()
    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        observation = torch.from_numpy(inputs["observation"]).to(self.device)
        output = self.actor(self.trunk(self.normalizer(observation)))
        if not explore:
            action = self.distribution.mode(output).cpu().numpy()
            return {"env_action": self.to_env(action), "action": action}
        action, log_prob = (x.cpu().numpy() for x in self.distribution.sample(output, self.generator))
        return {"env_action": self.to_env(action), "action": action, "log_prob": log_prob}

    def learn(self, chunk: TensorDict) -> None:
        learning_rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.optimizer.set_learning_rate(learning_rate)
        self.record({"learning_rate": learning_rate})
        ratio_clip = scheduled(self.ratio_clip, self.ratio_clip_schedule, self.progress)
        observation, next_observation = (
            self.normalizer(chunk[k]) for k in ("observation", "next_observation")
        )
        samples = {
            "observation": observation.flatten(0, 1),
            "action": chunk["action"].flatten(0, 1),
            "old_log_prob": chunk["log_prob"].flatten(),
            "ratio_clip": torch.tensor(ratio_clip, device=self.device),
        }
        for epoch in range(self.epochs):
            if epoch == 0 or self.recompute_advantages:
                samples |= self.targets(chunk, observation, next_observation)
            for rows in self.minibatches(chunk.numel()):
                self.updater(rows=rows, **samples)
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])  # last, so that learning saw what acting saw

    def minibatches(self, count: int) -> list[Tensor]:
        order = torch.randperm(count, generator=self.generator).to(self.device)
        return list(order[: count - count % self.batch_size].split(self.batch_size))

    @torch.no_grad()
    def targets(self, chunk: TensorDict, observation: Tensor, next_observation: Tensor) -> dict[str, Tensor]:
        """Return the advantages and the critic's targets, [N], from normalised observations."""
        scale = self.returns.scale.clone()
        value, next_value = (
            scale * self.critic(self.trunk(x))[..., 0] for x in (observation, next_observation)
        )
        advantage = generalized_advantage(
            chunk["reward"],
            value,
            next_value,
            chunk["terminated"],
            chunk["truncated"],
            self.gamma,
            self.gae_lambda,
        )
        returns = value + advantage
        if self.normalize_values:
            self.returns.update(returns)
        if self.normalize_advantages == "rollout":
            advantage = standardize(advantage)
        self.record({"explained_variance": explained_variance(value, returns).item()})
        return {
            "advantage": advantage.flatten(),
            "old_value": (value / scale).flatten(),
            "value_target": (returns / scale).flatten(),
        }

    def update(
        self,
        rows: Tensor,
        observation: Tensor,
        action: Tensor,
        old_log_prob: Tensor,
        ratio_clip: Tensor,
        advantage: Tensor,
        old_value: Tensor,
        value_target: Tensor,
    ) -> dict[str, Tensor]:
        features = self.trunk(observation[rows])
        output, value = self.actor(features), self.critic(features)[:, 0]
        log_ratio = self.distribution.log_prob(output, action[rows]) - old_log_prob[rows]
        ratio = log_ratio.exp()
        advantage = (
            standardize(advantage[rows]) if self.normalize_advantages == "minibatch" else advantage[rows]
        )

        policy_loss = clipped_policy_loss(ratio, advantage, ratio_clip).mean()
        value_loss = clipped_value_loss(value, old_value[rows], value_target[rows], self.value_clip).mean()
        entropy = self.distribution.entropy(output)
        loss = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
        return {
            "grad_norm": self.optimizer.minimize(loss),
            "loss/policy": policy_loss,
            "loss/value": value_loss,
            "entropy": entropy,
            "kl": approximate_kl(log_ratio).mean(),
            "clip_fraction": ((ratio - 1).abs() > ratio_clip).float().mean(),
        }
