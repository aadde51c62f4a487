"""SAC with lambda-returns differentiated through a world model. `H` is the model's horizon."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from rollforge.common.errors import require, require_fraction
from rollforge.modules.core.hooks import WorldModel
from rollforge.modules.losses.returns import soft_lambda_returns, td_target
from rollforge.modules.sac import SAC


class MBSAC(SAC):
    """Follows each replayed transition with `H` imagined steps, and learns from the whole rollout.

    It needs a world-model callback. `updates_per_step` is divided by `H`, down to one update.
    """

    default_callbacks = ("rollforge.EnsembleWorldModel",)

    def __init__(
        self,
        *,
        return_lambda: float = 0.8,
        critic_targets: Literal["imagined", "real"] = "imagined",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            return_lambda: Trust in the model (1) against trust in the critics (0).
            critic_targets: `imagined` trains the critics on the lambda-return of every step, as DI-engine
                does. `real` gives them SAC's one-step targets, so that only the actor uses the model.
        """
        super().__init__(**kwargs)
        require(
            self._n_step in (None, 1),
            "n_step does not apply to MBSAC, whose returns follow the model's horizon",
        )
        self._n_step = 1
        require(
            not (self.goal_as_turn or self.point_cloud),
            "goal_as_turn and point_cloud do not apply to MBSAC, whose model predicts raw observations",
        )
        require_fraction(return_lambda=return_lambda)
        self.return_lambda = return_lambda
        self.critic_targets = critic_targets

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        super().check_callbacks(callbacks)
        models = [each for each in callbacks if isinstance(each, WorldModel)]
        require(
            len(models) == 1, "MBSAC needs one world model in trainer.callbacks: rollforge.EnsembleWorldModel"
        )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.world_model: WorldModel = self.hooks(WorldModel)[0]

    def update_state(self) -> Iterator[Tensor]:
        yield from super().update_state()
        yield from self.world_model.tensors()

    def update_ratio(self) -> float:
        return max(min(1.0, self.updates_per_step), self.updates_per_step // self.world_model.horizon)

    def draw_noise(self) -> dict[str, Tensor]:
        horizon = self.world_model.horizon
        return {
            "noise": self.randn(horizon + 1, self.batch_size, self.spec.action_size),
            "draws": torch.rand(horizon, **self.draw()),
        }

    def imagine(self, real: dict[str, Tensor], noise: Tensor, draws: Tensor) -> dict[str, Tensor]:
        """Continue real transitions in the model. Return [H + 1, N, ...] tensors, the real step first.

        Entry t has the reward of step t, and the state that it reached, with the action taken there.
        """
        steps = []
        observation, reward, ended = real["next_observation"], real["reward"], real["terminated"]
        for t in range(len(noise)):
            features = self.normalizer(observation)
            action, log_prob = self.actor.sample(features, noise[t])
            steps.append(
                {
                    "reward": reward,
                    "ended": ended,
                    "features": features,
                    "action": action,
                    "log_prob": log_prob,
                }
            )
            if t < len(draws):
                reward, reached, terminated = self.world_model.step(observation, action, draws[t])
                observation = torch.where(ended[:, None], observation, reached)  # ended rows stay put
                ended = ended | terminated
        return {name: torch.stack([step[name] for step in steps]) for name in steps[0]}

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """Values and targets have an axis of steps before the rows, and are 0 after an episode's end."""
        return 0.5 * (q - target).square().sum(0).mean()

    def actor_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        """Here `q` is the return of each imagined step, which already includes the entropy."""
        return -q.mean()

    def update(self, noise: Tensor, draws: Tensor, **real: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        rollout = self.imagine(real, noise, draws)
        bonus = -self.entropy_weight * rollout["log_prob"]
        next_q = torch.minimum(*self.q_values(self.target_critics, rollout["features"], rollout["action"]))
        reward = rollout["reward"] / self.reward_unit
        target, returns, alive = soft_lambda_returns(
            reward, next_q, bonus, rollout["ended"], self.gamma, self.return_lambda
        )
        features, action = self.normalizer(real["observation"])[None], real["action"][None]
        if self.critic_targets == "real":
            target = td_target(reward[0], next_q[0] + bonus[0], real["terminated"], self.gamma)[None]
        else:
            features = torch.cat([features, rollout["features"][:-1]])
            action = torch.cat([action, rollout["action"][:-1]])
        q = self.q_values(self.critics, features.detach(), action.detach())
        counted = alive[: len(target)]
        target = torch.where(counted, target.detach(), 0.0)
        q = torch.where(counted, q, 0.0)

        critic_loss = self.critic_loss(q, target)
        actor_loss = self.actor_loss(torch.where(alive, returns, 0.0), rollout["log_prob"])
        return {
            "grad_norm/critic": self.critic_optimizer.minimize(critic_loss),
            "grad_norm/actor": self.actor_optimizer.minimize(actor_loss),
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "q_value": q[:, 0].mean() * self.reward_unit,
            "td_error": (q - target).abs().mean() * self.reward_unit,
            **self.finish_update(rollout["log_prob"][0]),
        }
