"""Never Give Up (Badia et al. 2020): R2D2 with a family of policies, its arms. `B` envs."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import upload
from rollforge.common.errors import require_fraction, require_non_negative, require_positive
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.protocols import Tensors
from rollforge.modules.core.hooks import PolicyCompanion
from rollforge.modules.core.policy import Shapes
from rollforge.modules.r2d2 import R2D2


def arm_betas(arms: int, highest: float) -> list[float]:
    """Return each arm's weight of the bonus: 0, a sigmoid, and `highest`."""
    between = [highest / (1 + math.exp(-10 * (2 * j - (arms - 2)) / (arms - 2))) for j in range(1, arms - 1)]
    return [0.0, *between, highest][:arms]


def arm_gammas(arms: int, first: float, last: float) -> list[float]:
    """Return each arm's discount, with log(1 - gamma) evenly spaced."""
    shares = [j / max(1, arms - 1) for j in range(arms)]
    return [1 - (1 - first) ** (1 - share) * (1 - last) ** share for share in shares]


class NGU(R2D2):
    """Arm j learns from reward + beta_j * bonus. Curiosity callbacks give that intrinsic reward."""

    fixed_settings = (*R2D2.fixed_settings, "arms")
    default_callbacks = ("rollforge.EpisodicNovelty",)
    replayed_fields = (*R2D2.replayed_fields, "arm", "bonus")
    betas: Tensor
    gammas: Tensor

    def __init__(
        self,
        *,
        arms: int = 2,
        beta: float = 0.3,
        explorer_gamma: float = 0.99,
        relabel_ratio: float = 0.5,
        eval_arm: Literal["exploit", "explore"] = "exploit",
        **kwargs: Any,
    ) -> None:
        """
        Args:
            arms: Policies that the network learns, from exploiting to exploring. Each episode draws one.
            beta: Weight of the bonus for the last arm. The first has 0.
            explorer_gamma: The discount of the last arm. The first has `gamma`.
            relabel_ratio: The share of replayed sequences that a random arm learns from, not their own.
            eval_arm: The arm that `eval_return` and `eval_success` follow. Both ends are logged.
        """
        super().__init__(**kwargs)
        require_positive(arms=arms)
        require_non_negative(beta=beta)
        require_fraction(explorer_gamma=explorer_gamma, relabel_ratio=relabel_ratio)
        self.arms = arms
        self.conditioning_size = 1 + arms
        self.relabel_ratio = relabel_ratio
        self.eval_arm = eval_arm
        gammas = arm_gammas(arms, self.gamma, explorer_gamma)
        self.register_buffer("betas", torch.tensor(arm_betas(arms, beta)), persistent=False)
        self.register_buffer("gammas", torch.tensor(gammas), persistent=False)

    @property
    def _evaluated_arm(self) -> int:
        return self.arms - 1 if self.eval_arm == "explore" else 0

    def conditioning(self, steps: Mapping[str, Tensor]) -> Tensor:
        """The network also reads the previous bonus, and which arm it is."""
        arm = steps["arm"][..., None] == torch.arange(self.arms, device=steps["arm"].device)
        return torch.cat([steps["previous_bonus"][..., None], arm], dim=-1)

    def state_shapes(self, explore: bool) -> Shapes:
        shapes = super().state_shapes(explore)
        return shapes | {"arm": ()} if explore else shapes

    def step_noise(self, envs: int, memory: dict[str, Any], explore: bool) -> Tensors:
        noise = super().step_noise(envs, memory, explore)
        if explore:
            drawn = self.arms * torch.rand(envs, generator=self.generator)
            noise["arm"] = upload(drawn.long(), self.device)
        return noise

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        """An exploring episode keeps the arm that was drawn at its start."""
        zeros = torch.zeros_like(inputs["observation"][:, 0], dtype=torch.float32)
        if "arm" in state:
            arm = torch.where(inputs["is_first"], noise["arm"], state["arm"].long())
        else:
            arm = zeros.long() + self._evaluated_arm
        outputs, after = super().policy_step({"previous_bonus": zeros, **inputs, "arm": arm}, state, noise)
        if "arm" in state:
            after["arm"] = arm
        return outputs | {"arm": arm}, after

    @property
    def _curiosities(self) -> list[PolicyCompanion]:
        return [hook for hook in self.data.step_hooks if isinstance(hook, PolicyCompanion)]

    def exported_inputs(self) -> Shapes:
        inputs = super().exported_inputs()
        (size,) = inputs["state"]
        return inputs | {"state": (size + sum(each.exported_state_size() for each in self._curiosities),)}

    def exported_step(
        self, observation: Tensor, reward: Tensor, state: Tensor, **step: Tensor
    ) -> dict[str, Tensor]:
        """The export computes the bonus. Its `state` has each curiosity callback's state after R2D2's."""
        sizes = [each.exported_state_size() for each in self._curiosities]
        state, *parts = state.split([*super().exported_inputs()["state"], *sizes], dim=1)
        scored = [
            each.exported_score(observation, part)
            for each, part in zip(self._curiosities, parts, strict=True)
        ]
        bonus = torch.stack([score for score, _ in scored]).prod(0) if scored else torch.zeros_like(reward)
        step["previous_bonus"] = torch.where(state[:, -1] > 0, bonus, 0.0)
        outputs = super().exported_step(observation, reward, state, **step)
        outputs["next_state"] = torch.cat([outputs["next_state"], *(part for _, part in scored)], dim=1)
        return outputs

    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        if self.arms == 1:
            return super().evaluate(episodes, learned_reward)
        chosen = self.eval_arm
        scores: dict[str, float] = {}
        try:
            for self.eval_arm in ("exploit", "explore"):
                of_arm = super().evaluate(episodes, learned_reward)
                for name in ("eval_return", "eval_success"):
                    if name in of_arm:
                        scores[f"{name}_{self.eval_arm}"] = of_arm[name]
                if self.eval_arm == chosen:
                    scores |= of_arm
        finally:
            self.eval_arm = chosen
        return scores

    def training_step(self, chunk: TensorDict) -> None:
        chunk.setdefault("bonus", torch.zeros_like(chunk["reward"]))  # without curiosity, there is none
        super().training_step(chunk)

    def sample_sequences(self, updates_so_far: int) -> TensorDict:
        """Give all steps of each sequence the one arm that learns from it."""
        batch = super().sample_sequences(updates_so_far)
        other = torch.full((len(batch),), -1)
        relabelled = torch.rand(len(batch), generator=self.generator) < self.relabel_ratio
        other[relabelled] = torch.randint(self.arms, (int(relabelled.sum()),), generator=self.generator)
        other = upload(other, batch["arm"].device)
        arm = torch.where(other < 0, batch["arm"][:, self.data.burn_in], other)
        batch["arm"] = arm[:, None].expand_as(batch["arm"]).contiguous()
        return batch.exclude("previous_arm")

    def bonus_weight(self, arm: Tensor) -> Tensor:
        return self.betas[arm]

    def reward_and_discount(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        reward, _ = super().reward_and_discount(batch)
        arm = batch["arm"][:, :1]
        return reward + self.bonus_weight(arm) * batch["bonus"], self.gammas[arm]
