"""Lifelong novelty by random network distillation (Burda et al. 2019)."""

from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.errors import require_non_negative, require_positive
from rollforge.datamodules.protocols import StepContext
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.callbacks.curiosity.base import Curiosity, mean_of
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.networks.normalizer import ObservationNormalizer, RunningMoments


class RND(Curiosity):
    """A state is as novel as a trained predictor is wrong about a frozen random network's output."""

    def __init__(
        self,
        *,
        form: Literal["bonus", "multiplier", "excess"] = "bonus",
        statistics_steps: int | None = None,
        weight_penalty: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            form: `bonus` is the error over its running standard deviation. `multiplier`, for NGU, is 1 plus
                the standardised error, kept between 1 and 5. `excess` is the standardised error, kept
                between 0 and 8, so that familiar states pay nothing.
            statistics_steps: Env steps over which the error's mean and variance are taken. Null takes all,
                and then the large errors of the start hide all others for much of a short run.
            weight_penalty: Weight of the predictor's squared norm in its loss. It keeps the error of a
                rare state high, where a small predictor would in time fit every state that it has seen.
        """
        super().__init__(**kwargs)
        require_positive(statistics_steps=statistics_steps)
        require_non_negative(weight_penalty=weight_penalty)
        self.form = form
        self.statistics_steps = statistics_steps
        self.weight_penalty = weight_penalty

    def build(self, spec: EnvSpec) -> nn.Module:
        self.predictor = self.make_encoder(spec)
        self.target = self.make_encoder(spec).requires_grad_(False)
        self.target.init_orthogonal()  # with the default weights, its output would hardly depend on the state
        self.errors = RunningMoments()
        return nn.ModuleDict({"predictor": self.predictor, "target": self.target, "errors": self.errors})

    def error(self, observation: Tensor) -> Tensor:
        return (self.predictor.forward(observation) - self.target.forward(observation)).square().sum(-1)

    def forward_bonus(self, observation: Tensor) -> dict[str, Tensor]:
        error = self.error(observation)
        excess = (error - self.errors.shift) / self.errors.scale
        known = self.errors.count >= 1  # in the first chunk, nothing says what a large error is
        if self.form == "bonus":
            return {"error": error, "score": known * error / self.errors.scale}
        if self.form == "multiplier":
            return {"error": error, "score": (1 + known * excess).clamp(1, 5)}
        # Uncapped, the errors of one new room would raise the statistics until nothing else seemed new.
        cap = torch.where(known, self.errors.shift + 4 * self.errors.scale, torch.inf)
        return {"error": torch.minimum(error, cap), "score": known * excess.clamp(0, 8)}

    def score(self, context: StepContext) -> Array:
        results = self.run_networks(context, observation=context.transition["next_observation"])
        context.transition["rnd_error"] = results["error"]
        return results["score"]

    def exported_score(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_bonus(observation)["score"], state

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        super().on_chunk(algorithm, chunk)
        errors = chunk["rnd_error"]
        if isinstance(self.normalizer, ObservationNormalizer) and not algorithm.data.steps_before_chunk:
            with torch.no_grad():  # those were the errors of observations in the env's own units
                errors = self.error(chunk["next_observation"])
        self.errors.update(errors)
        if self.statistics_steps:
            self.errors.count.clamp_(max=self.statistics_steps)

    def update(
        self, observation: Tensor, action: Tensor, next_observation: Tensor, valid: Tensor | None = None
    ) -> dict[str, Tensor]:
        loss = mean_of(self.error(next_observation), valid)
        return {"rnd/loss": loss, "rnd/grad_norm": self.minimize(loss, self.weight_penalty)}
