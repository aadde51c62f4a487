"""Proximal policy optimisation (Schulman et al. 2017). `B` envs, `T` steps, `N = B * T` samples."""

from typing import Any, Literal, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.modules.toolkit import (
    ActorCritic,
    Adam,
    BestEpisodes,
    EnvSpec,
    HTerm,
    KLControl,
    ObservationNormalizer,
    ReturnScale,
    RolloutDataModule,
    Schedule,
    Tensors,
    approximate_kl,
    clipped_policy_loss,
    clipped_value_loss,
    discount_for,
    eval_mode,
    explained_variance,
    generalized_advantage,
    ranks,
    require,
    require_fraction,
    require_losses,
    require_non_negative,
    require_positive,
    scheduled,
    standardize,
)

_LARGEST_VALUE = 10.0


class PPO(ActorCritic):
    """On-policy learning with a clipped probability ratio, for continuous, discrete or mixed actions."""

    fixed_settings = (*ActorCritic.fixed_settings, "normalize_values", "reward_scale")

    def __init__(
        self,
        *,
        learning_rate: float = 3e-4,
        learning_rate_schedule: Literal["constant", "linear", "cosine", "adaptive"] = "constant",
        epochs: int = 5,
        batch_size: int = 64,
        gamma: float | None = None,
        gae_lambda: float = 0.98,
        ratio_clip: float = 0.2,
        ratio_clip_schedule: Schedule = "constant",
        value_clip: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: float = 0.006,
        max_grad_norm: float | None = 0.5,
        recompute_advantages: bool = True,
        normalize_advantages: Literal["minibatch", "rollout", "none"] = "minibatch",
        normalize_values: bool = True,
        reward_scale: float = 1.0,
        h_term: HTerm | None = None,
        target_kl: float | None = None,
        desired_kl: float = 0.01,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`. `adaptive` raises and
                lowers it to hold the KL divergence near `desired_kl`.
            epochs: Passes over each rollout.
            batch_size: Transitions in a minibatch, on each rank. Each epoch skips a random remainder.
            gamma: Discount per env step. Null takes 1 - 5 / the env's time limit, within 0.98 and 0.995.
            gae_lambda: GAE's trade between bias (0) and variance (1).
            ratio_clip: How far from 1 the probability ratio earns anything.
            ratio_clip_schedule: How `ratio_clip` falls to 0 over `run.total_steps`.
            value_clip: How far the critic's output may move from its old value. Null turns it off.
            value_weight: Weight of the critic's loss, which is half its squared error.
            entropy_weight: Weight of the entropy bonus.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            recompute_advantages: Use the current critic in every epoch, not only in the first.
            normalize_advantages: The samples over which advantages are standardised.
            normalize_values: Have the critic predict returns in units of their standard deviation.
            reward_scale: Multiplies the rewards that are learned from. Logged returns stay raw.
            h_term: Settings of the H-term. Null has none.
            target_kl: Stop learning from a rollout once a minibatch's KL divergence is 1.5 times this.
            desired_kl: What the `adaptive` learning rate aims at.
        """
        super().__init__(**kwargs)
        require_positive(learning_rate=learning_rate, epochs=epochs, batch_size=batch_size)
        require_positive(ratio_clip=ratio_clip, value_clip=value_clip, max_grad_norm=max_grad_norm)
        require_positive(reward_scale=reward_scale, target_kl=target_kl, desired_kl=desired_kl)
        require_non_negative(value_weight=value_weight, entropy_weight=entropy_weight)
        require_fraction(gamma=gamma, gae_lambda=gae_lambda)
        require(
            batch_size > 1 or normalize_advantages == "none",
            "batch_size must be at least 2 to normalise advantages",
        )
        self.learning_rate = learning_rate
        adapts = learning_rate_schedule == "adaptive"
        self.learning_rate_schedule = cast(Schedule, "constant" if adapts else learning_rate_schedule)
        self.kl_control = KLControl(target_kl, desired_kl if adapts else None, learning_rate)
        self.epochs = epochs
        self.batch_size = batch_size
        self.gamma = cast(float, gamma)  # `build` replaces a null
        self.gae_lambda = gae_lambda
        self.ratio_clip = ratio_clip
        self.ratio_clip_schedule = ratio_clip_schedule
        self.value_clip = value_clip
        self.value_weight = value_weight
        self.entropy_weight = entropy_weight
        self.max_grad_norm = max_grad_norm
        self.recompute_advantages = recompute_advantages
        self.normalize_advantages = normalize_advantages
        self.normalize_values = normalize_values
        self.reward_scale = reward_scale
        self.h_term = h_term
        self._advantage_step = self.compiled_on_cpu("advantage pass", self._targets_of)
        if h_term:
            h_term.check(batch_size, self.has_memory)

    def check(self, data: RolloutDataModule) -> None:
        require(
            self.batch_size <= data.chunk_size,
            f"model.batch_size is {self.batch_size}, but a rollout has only {data.chunk_size} transitions "
            f"(data.num_envs {data.num_envs} x data.chunk_steps {data.chunk_steps})",
        )
        require(
            self.batch_size % self.sequence_steps == data.chunk_steps % self.sequence_steps == 0,
            f"model.sequence_steps is {self.sequence_steps}, and must divide both model.batch_size "
            f"({self.batch_size}) and data.chunk_steps ({data.chunk_steps})",
        )
        self.require_budget_for(self.learning_rate_schedule, self.ratio_clip_schedule)

    def build(self, spec: EnvSpec) -> None:
        super().build(spec)
        self.gamma = discount_for(spec.max_episode_steps, self.gamma)
        self.returns = ReturnScale(self.gamma, _LARGEST_VALUE)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.h_term:
            self.store = BestEpisodes(self.h_term, self.data.max_episode_steps, self.data.device)

    def configure_optimizers(self) -> list[Adam]:
        self.adams = [Adam(self.parameters(), self.learning_rate, self.max_grad_norm)]
        return self.adams

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return self.epochs / self.batch_size

    def learn(self, chunk: TensorDict) -> None:
        learning_rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.record({"learning_rate": self.kl_control.begin(self.adams, learning_rate)})
        if self.h_term:
            self.store.add(chunk)
            self.record({"h_term/stored_steps": self.store.steps})
        if self.normalize_values:
            self.returns.observe(self.reward_scale * chunk["reward"], chunk["is_first"])
        ratio_clip = scheduled(self.ratio_clip, self.ratio_clip_schedule, self.progress)
        clip = torch.full((), ratio_clip, device=self.device)
        observation = self.normalizer(chunk["observation"])
        next_observation = self.normalizer(chunk["next_observation"])
        names = [name for name in ("action", "action_mask", "state", "critic_state") if name in chunk]
        samples = {name: chunk[name].flatten(0, 1) for name in (*names, "is_first")}
        samples |= {"observation": observation.flatten(0, 1), "old_log_prob": chunk["log_prob"].flatten()}
        for epoch in range(self.epochs):
            if epoch == 0 or self.recompute_advantages:
                with eval_mode(self):
                    samples |= self.targets(chunk, observation, next_observation)
            for rows in self.minibatches(chunk.numel(), epoch):
                self.train_on(rows, clip, samples)
                if self.kl_control.has_stopped:
                    break
            if self.kl_control.has_stopped:
                break
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])  # last, so that learning saw what acting saw
        if self.pixels:
            self.pixels.observe(chunk["observation"])

    def minibatches(self, count: int, epoch: int) -> list[Tensor]:
        """Return the rows of each minibatch. They come in whole sequences, if there is a memory."""
        steps = self.sequence_steps
        drawn = self.draw_sequences(count // steps, self.batch_size // steps, epoch)
        return list((steps * drawn[..., None] + torch.arange(steps, device=self.device)).flatten(1))

    def draw_sequences(self, count: int, size: int, epoch: int) -> Tensor:
        """Return an epoch's choice among `count` sequences, [minibatches, size]."""
        return torch.randperm(count, **self.draw())[: count - count % size].view(-1, size)

    def train_on(self, rows: Tensor, ratio_clip: Tensor, samples: Tensors) -> None:
        windows = self.store.minibatch(self.batch_size) if self.h_term else {}
        self.updater(rows=rows, ratio_clip=ratio_clip, **samples, **windows)

    @torch.no_grad()
    def targets(self, chunk: TensorDict, observation: Tensor, next_observation: Tensor) -> Tensors:
        """Return the advantages and the critic's targets, [N], from normalised observations."""
        value, next_value = self.chunk_values(chunk, observation, next_observation)
        steps = {name: chunk[name] for name in ("reward", "terminated", "truncated")}
        targets = self._advantage_step(value=value, next_value=next_value, **steps)
        self.record({"explained_variance": targets.pop("explained_variance")})
        return targets

    def _targets_of(
        self, reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor
    ) -> Tensors:
        reward = self.reward_scale * reward / self.returns.scale
        advantage, returns = self.advantages(reward, value, next_value, terminated, truncated)
        if self.normalize_advantages == "rollout":
            advantage = standardize(advantage)
        return {
            "advantage": advantage.flatten(),
            "old_value": value.flatten(),
            "value_target": returns.flatten(),
            "explained_variance": explained_variance(value, returns),
        }

    def advantages(
        self, reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the advantages, and the returns that the critic learns. All tensors are [B, T]."""
        steps = (reward, value, next_value, terminated, truncated)
        advantage = generalized_advantage(*steps, self.gamma, self.gae_lambda)
        return advantage, value + advantage

    def update(self, rows: Tensor, ratio_clip: Tensor, **tensors: Tensor) -> Tensors:
        """Learn from `rows` of the rollout, and from the H-term's windows if there are any."""
        windows = {name: tensors.pop(name) for name in list(tensors) if name.startswith("window_")}
        batch = {name: values[rows] for name, values in tensors.items()}
        features = self.trunk(batch["observation"])
        metrics: Tensors = {}
        critic_loss = self.critic_loss(self.values(features, batch), batch, metrics)
        actor_loss = self.actor_loss(self.actor_output(features, batch), batch, ratio_clip, metrics)
        require_losses(critic_loss, actor_loss)
        if windows:
            actor_loss = actor_loss + self.h_loss(metrics, **windows)
        self.kl_control.observe(metrics["kl"], self.adams)
        return metrics | self.minimize(actor_loss, critic_loss)

    def minimize(self, actor_loss: Tensor, critic_loss: Tensor) -> Tensors:
        return {"grad_norm": self.adams[0].minimize(actor_loss + critic_loss, self.kl_control.gate)}

    def critic_loss(self, value: Tensor, batch: Tensors, metrics: Tensors) -> Tensor:
        """Return the critic's weighted loss on a minibatch, and add what should be logged to `metrics`."""
        losses = clipped_value_loss(value, batch["old_value"], batch["value_target"], self.value_clip)
        metrics["loss/value"] = losses.mean()
        return self.value_weight * metrics["loss/value"]

    def actor_loss(self, output: Tensor, batch: Tensors, ratio_clip: Tensor, metrics: Tensors) -> Tensor:
        """Return the loss for the actor's `output`, and add what should be logged to `metrics`."""
        log_ratio = self.distribution.log_prob(output, batch["action"]) - batch["old_log_prob"]
        ratio = log_ratio.exp()
        advantage = batch["advantage"]
        if self.normalize_advantages == "minibatch":
            advantage = standardize(advantage)
        metrics["loss/policy"] = clipped_policy_loss(ratio, advantage, ratio_clip).mean()
        metrics["entropy"] = self.distribution.entropy(output)
        metrics["kl"] = approximate_kl(log_ratio).mean()
        metrics["clip_fraction"] = ((ratio - 1).abs() > ratio_clip).float().mean()
        return metrics["loss/policy"] - self.entropy_weight * metrics["entropy"]

    def h_loss(
        self,
        metrics: Tensors,
        window_observation: Tensor,
        window_action: Tensor,
        window_normalized_reward: Tensor,
        window_action_mask: Tensor | None = None,
    ) -> Tensor:
        assert self.h_term is not None
        output = self.actor_output_at(window_observation, window_action_mask)
        log_prob = self.distribution.log_prob(output, window_action)
        metrics["loss/h_term"], metrics["h_term/unclamped"] = self.h_term.loss(
            log_prob, window_normalized_reward, self.gamma
        )
        return metrics["loss/h_term"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.kl_control.desired:
            checkpoint["adaptive_rate"] = self.kl_control.saved()
        if self.h_term:
            checkpoint["h_term"] = ranks.gather(self.store.state_dict())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.kl_control.restore(checkpoint.get("adaptive_rate", {}))
        if self.h_term and (state := ranks.own_share(checkpoint.get("h_term", []))):
            self.store.load_state_dict(state)

    def forget_experience(self) -> None:
        if self.h_term:
            self.store.clear()
