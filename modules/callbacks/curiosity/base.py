"""What callbacks that reward novelty share. `B` envs; `N` sequences of `T` steps."""

from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.devices import batch_on, upload
from rollforge.common.errors import RollforgeError, require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import seeded_weights
from rollforge.datamodules.off_policy import SequenceDataModule
from rollforge.datamodules.protocols import Arrays, StepContext
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.compile.step import Compiled, Updater
from rollforge.modules.core.algorithm import Algorithm, algorithm_of
from rollforge.modules.core.hooks import AuxiliaryModel, network_needs
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.networks.encoder import Encoder, pixel_normalizer
from rollforge.modules.networks.normalizer import ObservationNormalizer, observation_normalizer


def mean_of(values: Tensor, valid: Tensor | None) -> Tensor:
    return values.mean() if valid is None else torch.where(valid, values, 0.0).sum() / valid.sum()


class _NormalizedEncoder(Encoder):
    """An encoder that holds its normaliser, so that a copy of its weights has the statistics too."""

    normalizer: nn.Module

    def forward(self, observation: Tensor) -> Tensor:
        return super().forward(self.normalizer(observation))


@runtime_checkable
class WeighsBonus(Protocol):
    """An algorithm that reads a chunk's `bonus` itself, so that no callback adds it to the reward."""

    def bonus_weight(self, arm: Tensor) -> Tensor: ...


class Curiosity(AuxiliaryModel):
    """An intrinsic reward, which scores each step while the policy acts.

    With a `reward_weight`, each such callback adds that much of its own score to the reward. Under NGU, a
    step's `bonus` is the product of their scores.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = (
        "conv_channels",
        "standardize_pixels",
        "least_pixel_spread",
        "hidden_sizes",
        "embedding_size",
        "normalize_observations",
    )
    reward_settings: ClassVar[tuple[str, ...]] = ("reward_weight",)

    def __init__(
        self,
        *,
        reward_weight: float | None = None,
        conv_channels: tuple[int, ...] = (32, 64, 64),
        standardize_pixels: bool = False,
        hidden_sizes: tuple[int, ...] = (),
        embedding_size: int = 32,
        learning_rate: float = 1e-3,
        last_steps: int | None = 5,
        batch_size: int = 320,
        updates_per_step: float = 0.003125,
        recent_steps: int = 32_000,
        least_pixel_spread: float = 16.0,
        normalize_observations: bool = True,
    ) -> None:
        """
        Args:
            reward_weight: Add this much of the bonus to the reward. Every algorithm but NGU needs it.
            conv_channels: Widths of the encoder's convolutions, if observations are images. [] has none.
            standardize_pixels: Scale each pixel by its running statistics, and not by 255.
            hidden_sizes: Its hidden linear layers.
            embedding_size: Its outputs.
            learning_rate: Adam's rate.
            last_steps: Learn from this many steps at the end of each sequence that R2D2 replays.
                Null, or any other algorithm, learns from batches of recent transitions.
            batch_size: Transitions in such a batch.
            updates_per_step: Such batches per env step of one rank.
            recent_steps: Env steps that count as recent. Without a sequence replay, only a chunk's do.
            least_pixel_spread: The least standard deviation by which `standardize_pixels` divides. With a
                small one, a faint sprite stands out as much as a bright one.
            normalize_observations: Standardise observations other than images with running statistics.
        """
        require_positive(
            conv_channels=conv_channels, hidden_sizes=hidden_sizes, embedding_size=embedding_size
        )
        require_positive(learning_rate=learning_rate, last_steps=last_steps, batch_size=batch_size)
        require_positive(updates_per_step=updates_per_step, recent_steps=recent_steps)
        require_positive(least_pixel_spread=least_pixel_spread)
        require_non_negative(reward_weight=reward_weight)
        self.reward_weight = reward_weight
        self.conv_channels = conv_channels
        self.standardize_pixels = standardize_pixels
        self.least_pixel_spread = least_pixel_spread
        self.normalize_observations = normalize_observations
        self.hidden_sizes = hidden_sizes
        self.embedding_size = embedding_size
        self.learning_rate = learning_rate
        self.last_steps = last_steps
        self.batch_size = batch_size
        self.updates_per_step = updates_per_step
        self.recent_steps = recent_steps
        self._score_field = f"bonus_{type(self).__name__}"
        self.reward_fields = (self._score_field,) if reward_weight else ()

    def build(self, spec: EnvSpec) -> nn.Module:
        """Return all networks and statistics. Those that require a gradient are trained."""
        raise NotImplementedError

    def memory_needs(self, spec: EnvSpec) -> Needs:
        features = self.conv_channels if spec.image_shape else [spec.observation_size]
        return network_needs(self, [*features, *self.hidden_sizes, self.embedding_size], self.batch_size)

    def make_encoder(self, spec: EnvSpec) -> Encoder:
        sizes = [*self.hidden_sizes, self.embedding_size]
        encoder = _NormalizedEncoder(
            spec.groups, self.conv_channels, sizes, activate_output=False, pixels=self.pixels
        )
        encoder.normalizer = self.normalizer
        return encoder

    def score(self, context: StepContext) -> Array:
        """Return the novelty of the states just reached, [B]. It may change nothing but `context`."""
        raise NotImplementedError

    def forward_bonus(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """Run the networks for `score`, which calls this through `run_networks`. It may be `Compiled`."""
        raise NotImplementedError

    def exported_state_size(self) -> int:
        return 0

    def exported_score(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        raise RollforgeError(f"{type(self).__name__} has no method exported_score, which the export needs")

    def update(
        self, observation: Tensor, action: Tensor, next_observation: Tensor, valid: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Learn from transitions, [N, ...]. `valid` marks those that count, and defaults to all."""
        raise NotImplementedError

    def minimize(self, loss: Tensor, weight_penalty: float) -> Tensor:
        """Step down a loss plus that much of the trained weights' squared norm. Return the gradient norm."""
        if weight_penalty:
            loss = loss + weight_penalty * sum(x.square().sum() for x in self.optimizer.parameters)
        return self.optimizer.minimize(loss)

    def check_pairing(self, algorithm: Algorithm) -> None:
        name, other = type(self).__name__, type(algorithm).__name__
        if isinstance(algorithm, WeighsBonus):
            require(
                self.reward_weight is None,
                f"{name}'s reward_weight does not apply to {other}: set model.beta",
            )
        else:
            require(self.reward_weight is not None, f"with {other}, {name} needs a reward_weight")

    def attach(self, algorithm: Algorithm, device: torch.device) -> None:
        name = type(self).__name__
        self.pixels = pixel_normalizer(algorithm.spec, self.standardize_pixels, self.least_pixel_spread)
        self.normalizer = observation_normalizer(algorithm.spec.groups, self.normalize_observations)
        with seeded_weights(name):
            network = self.build(algorithm.spec).to(device)
        self.adopt(network, Adam(network.parameters(), self.learning_rate), name)
        self._device = device
        self._on_sequences = bool(self.last_steps) and isinstance(algorithm.data, SequenceDataModule)
        self._updater = Updater(
            self.update, lambda: [*self.tensors(), *self.optimizer.tensors.values()], False
        )
        self.compiled_bonus = Compiled(f"{name} score", self.forward_bonus, self.tensors, enabled=False)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.compiled_bonus.enabled = algorithm_of(trainer).compiles
        self._updater.step.enabled = self.compiled_bonus.enabled

    def tensor(self, values: Array | Tensor) -> Tensor:
        return upload(values, self._device)

    def run_networks(self, context: StepContext, **arrays: Array | Tensor) -> Arrays:
        forward = self.compiled_bonus if context.training else self.forward_bonus
        results = forward(**{name: self.tensor(values) for name, values in arrays.items()})
        return {name: values.cpu().numpy() for name, values in results.items()}

    def on_env_step(self, context: StepContext) -> None:
        if not context.training and self.reward_weight is not None:
            return  # the policy does not see it
        with torch.no_grad():
            score = self.score(context).astype(np.float32)
        step = context.transition
        if self.reward_weight is None:
            step["bonus"] = step.get("bonus", 1.0) * score
            first = context.inputs["is_first"]
            context.inputs["previous_bonus"] = np.where(first, np.float32(0), step["bonus"])
        else:
            step[self._score_field] = score
            step["bonus"] = step.get("bonus", 0.0) + score

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: TensorDict, batch_idx: int
    ) -> None:
        require(batch["bonus"].isfinite().all(), f"the bonus of {type(self).__name__} became NaN or infinite")
        means = {"reward/extrinsic": batch["reward"].mean(), "reward/intrinsic": batch["bonus"].mean()}
        algorithm_of(trainer).record(means)

    def on_reward(self, steps: TensorDict) -> Tensor:
        reward: Tensor = steps["reward"]
        return reward + self.reward_weight * steps[self._score_field] if self.reward_weight else reward

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        if self.pixels:
            self.pixels.observe(chunk["observation"])
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])

    def before_updates(self, algorithm: Algorithm) -> None:
        data, rate = algorithm.data, self.updates_per_step / ranks.world_size()
        if not self._on_sequences:
            for _ in range(int(data.env_steps * rate) - int(data.steps_before_chunk * rate)):
                batch = data.sample_recent(self.batch_size, self.recent_steps, self.generator)
                batch = batch.select("observation", "action", "next_observation")
                self._updater(**dict(batch_on(batch, self._device).items()))

    def on_sample(self, algorithm: Algorithm, batch: TensorDict) -> None:
        if self._on_sequences:
            places = torch.arange(batch["valid"].shape[1], device=self._device)
            last = (batch["valid"] * places).amax(1, keepdim=True)
            steps = (last - places[: self.last_steps].flip(0)).clamp(min=-1)  # the last place is never valid
            rows = torch.arange(len(steps), device=self._device)[:, None].expand_as(steps).flatten()
            steps = steps.flatten()
            self._updater(
                observation=batch["observation"][rows, steps],
                action=batch["action"][rows, steps],
                next_observation=batch["observation"][rows, steps + 1],
                valid=batch["valid"][rows, steps],
            )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        algorithm_of(trainer).record_updates(self._updater)
