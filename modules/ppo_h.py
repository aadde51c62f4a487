"""ElegantRL's variant of PPO, with which the H-term was published."""

import itertools
import operator
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.modules.ppo import PPO
from rollforge.modules.toolkit import (
    Adam,
    EnvSpec,
    clipped_value_loss,
    generalized_advantage,
    observation_normalizer,
    require,
    require_non_negative,
    require_positive,
)


class ElegantPPO(PPO):
    """PPO with the further choices that ElegantRL makes. At its defaults it is plain PPO."""

    fixed_settings = (*PPO.fixed_settings, "observation_scale_limits", "separate_optimizers")

    def __init__(
        self,
        *,
        observation_scale_limits: tuple[float, float] | None = None,
        value_target: Literal["gae", "monte_carlo"] = "gae",
        value_loss: Literal["squared", "huber"] = "squared",
        density_weight: float = 0.0,
        sample_with_replacement: bool = False,
        separate_optimizers: bool = False,
        actor_every: int = 1,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            observation_scale_limits: Keep the standard deviation that observations are divided by within
                these, in place of clipping the result to ±10.
            value_target: The critic learns value plus advantage, or the discounted sum of rewards.
            value_loss: `huber` grows only linearly beyond an error of 1.
            density_weight: Weight of the loss term p * log p. It is no entropy bonus: it pulls the log of
                the noise toward 1.5 / action size - 1.169 from either side.
            sample_with_replacement: Draw 1 + epochs * rollout size / batch_size independent minibatches.
            separate_optimizers: Clip the actor's and the critic's gradients apart.
            actor_every: Minibatches per step of the actor. Above 1, it needs `separate_optimizers`.
        """
        super().__init__(**kwargs)
        require_positive(observation_scale_limits=observation_scale_limits, actor_every=actor_every)
        require_non_negative(density_weight=density_weight)
        require(separate_optimizers or actor_every == 1, "actor_every needs separate_optimizers")
        require(
            not (separate_optimizers and self.shared_sizes), "separate_optimizers cannot share shared_sizes"
        )
        if observation_scale_limits:
            require(self.normalize_observations, "observation_scale_limits needs normalize_observations")
            require(operator.le(*observation_scale_limits), "observation_scale_limits must rise")
        self.observation_scale_limits = observation_scale_limits
        self.value_target = value_target
        self.value_loss = value_loss
        self.density_weight = density_weight
        self.sample_with_replacement = sample_with_replacement
        self.separate_optimizers = separate_optimizers
        self.shares_trunk = not separate_optimizers
        self.actor_every = actor_every

    def build(self, spec: EnvSpec) -> None:
        super().build(spec)
        self.normalizer = observation_normalizer(
            spec.groups, self.normalize_observations, self.observation_scale_limits
        )

    def configure_optimizers(self) -> list[Adam]:
        if not self.separate_optimizers:
            return super().configure_optimizers()
        actor = [*self.actor.parameters(), *self.distribution.parameters()]
        self.adams = [
            Adam(parameters, self.learning_rate, self.max_grad_norm)
            for parameters in (actor, self.critic.parameters())
        ]
        return self.adams

    def learn(self, chunk: TensorDict) -> None:
        self._turns = itertools.cycle(range(self.actor_every))
        super().learn(chunk)

    def draw_sequences(self, count: int, size: int, epoch: int) -> Tensor:
        if not self.sample_with_replacement:
            return super().draw_sequences(count, size, epoch)
        batches = (epoch == 0) + (epoch + 1) * count // size - epoch * count // size
        return torch.randint(count, (batches, size), **self.draw())

    def advantages(
        self, reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor
    ) -> tuple[Tensor, Tensor]:
        steps = (reward, value, next_value, terminated, truncated)
        advantage, returns = super().advantages(*steps)
        if self.value_target == "monte_carlo":
            returns = value + generalized_advantage(*steps, self.gamma, 1)
        return advantage, returns

    def train_on(self, rows: Tensor, ratio_clip: Tensor, samples: dict[str, Tensor]) -> None:
        if next(self._turns) == 0:
            super().train_on(rows, ratio_clip, samples)
        else:
            self.updater(rows=rows, ratio_clip=None, **samples)

    def update(self, rows: Tensor, ratio_clip: Tensor | None, **tensors: Tensor) -> dict[str, Tensor]:
        """Without `ratio_clip`, it is not the actor's turn, and only the critic learns."""
        if ratio_clip is not None:
            return super().update(rows, ratio_clip, **tensors)
        batch = {name: values[rows] for name, values in tensors.items()}
        metrics: dict[str, Tensor] = {}
        loss = self.critic_loss(self.values(self.trunk(batch["observation"]), batch), batch, metrics)
        return metrics | {"grad_norm/critic": self.adams[1].minimize(loss, self.kl_control.gate)}

    def minimize(self, actor_loss: Tensor, critic_loss: Tensor) -> dict[str, Tensor]:
        if not self.separate_optimizers:
            return super().minimize(actor_loss, critic_loss)
        return {
            "grad_norm/critic": self.adams[1].minimize(critic_loss, self.kl_control.gate),
            "grad_norm/actor": self.adams[0].minimize(actor_loss, self.kl_control.gate),
        }

    def critic_loss(self, value: Tensor, batch: dict[str, Tensor], metrics: dict[str, Tensor]) -> Tensor:
        huber = self.value_loss == "huber"
        losses = clipped_value_loss(value, batch["old_value"], batch["value_target"], self.value_clip, huber)
        metrics["loss/value"] = losses.mean()
        return self.value_weight * metrics["loss/value"]

    def actor_loss(
        self, output: Tensor, batch: dict[str, Tensor], ratio_clip: Tensor, metrics: dict[str, Tensor]
    ) -> Tensor:
        loss = super().actor_loss(output, batch, ratio_clip, metrics)
        if not self.density_weight:
            return loss
        log_prob = self.distribution.log_prob(output, batch["action"])
        metrics["loss/density"] = (log_prob.exp() * log_prob).mean()
        return loss + self.density_weight * metrics["loss/density"]
