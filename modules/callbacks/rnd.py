"""Lifelong novelty by random network distillation (Burda et al. 2019)."""

import copy
from typing import Any, Literal

from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.datamodules.protocols import StepContext
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.algorithm import Algorithm
from rollforge.modules.callbacks.curiosity import Curiosity
from rollforge.modules.networks.encoder import Encoder
from rollforge.modules.networks.normalizer import RunningMoments


class RND(Curiosity):
    """A state is as novel as a trained predictor is wrong about a frozen random network's output."""

    def __init__(self, form: Literal["bonus", "multiplier"] = "bonus", **kwargs: Any) -> None:
        """
        Args:
            form: `bonus` is the error over its running spread. `multiplier`, for NGU, is 1 plus the
                standardised error, kept between 1 and 5.
        """
        super().__init__(**kwargs)
        self.form = form

    def build(self, spec: EnvSpec) -> nn.Module:
        sizes = [*self.hidden_sizes, self.embedding_size]
        self.predictor = Encoder(spec, self.conv_channels, sizes, activate_output=False)
        self.target = copy.deepcopy(self.predictor).requires_grad_(False)
        self.target.init_orthogonal()  # with the default weights, its output would hardly depend on the state
        self.errors = RunningMoments()
        return nn.ModuleDict({"predictor": self.predictor, "target": self.target, "errors": self.errors})

    def error(self, observation: Tensor) -> Tensor:
        return (self.predictor.forward(observation) - self.target.forward(observation)).square().sum(-1)

    def examine(self, observation: Tensor) -> dict[str, Tensor]:
        error = self.error(observation)
        excess = (error - self.errors.shift) / self.errors.scale
        known = self.errors.count >= 1  # in the first chunk, nothing says what a large error is
        score = (
            known * error / self.errors.scale if self.form == "bonus" else (1 + known * excess).clamp(1, 5)
        )
        return {"error": error, "score": score}

    def score(self, context: StepContext) -> Array:
        results = self.examined(context, observation=context.transition["next_observation"])
        context.transition["rnd_error"] = results["error"]
        return results["score"]

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        super().on_chunk(algorithm, chunk)
        self.errors.update(chunk["rnd_error"])

    def update(self, observation: Tensor, action: Tensor, next_observation: Tensor) -> dict[str, Tensor]:
        loss = self.error(next_observation).mean()
        return {"rnd/loss": loss, "rnd/grad_norm": self.optimizer.minimize(loss)}
