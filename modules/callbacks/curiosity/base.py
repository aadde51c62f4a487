"""What callbacks that reward novelty share. `B` envs; `N` sequences of `T` steps."""

from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.devices import batch_on, upload
from rollforge.common.errors import require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import seeded_weights
from rollforge.datamodules.protocols import Arrays, StepContext
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.compile.step import Compiled, Updater
from rollforge.modules.core.algorithm import Algorithm, algorithm_of, data_of
from rollforge.modules.core.hooks import CompanionModel, network_needs
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.networks.encoder import Encoder, pixel_normalizer


def mean_of(values: Tensor, valid: Tensor | None) -> Tensor:
    return values.mean() if valid is None else torch.where(valid, values, 0.0).sum() / valid.sum()


class Curiosity(CompanionModel):
    """Scores each step while acting. A step's `bonus` is the product of all such callbacks' scores."""

    fixed_settings: ClassVar[tuple[str, ...]] = (
        "conv_channels",
        "standardize_pixels",
        "least_pixel_spread",
        "hidden_sizes",
        "embedding_size",
    )
    policy_inputs = ("bonus",)

    def __init__(
        self,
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
    ) -> None:
        """
        Args:
            reward_weight: Add this much of the bonus to the reward. PPO and SAC need it; R2D2 has beta.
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
        """
        require_positive(
            conv_channels=conv_channels, hidden_sizes=hidden_sizes, embedding_size=embedding_size
        )
        require_positive(learning_rate=learning_rate, last_steps=last_steps, batch_size=batch_size)
        require_positive(updates_per_step=updates_per_step, recent_steps=recent_steps)
        require_positive(least_pixel_spread=least_pixel_spread)
        require_non_negative(reward_weight=reward_weight)
        self.reward_weight, self.learning_rate, self.last_steps = reward_weight, learning_rate, last_steps
        self.conv_channels, self.standardize_pixels = conv_channels, standardize_pixels
        self.least_pixel_spread = least_pixel_spread
        self.hidden_sizes, self.embedding_size = hidden_sizes, embedding_size
        self.batch_size, self.updates_per_step, self.recent_steps = batch_size, updates_per_step, recent_steps

    def build(self, spec: EnvSpec) -> nn.Module:
        """Return all networks and statistics. Those that require a gradient are trained."""
        raise NotImplementedError

    def memory_needs(self, spec: EnvSpec) -> Needs:
        features = self.conv_channels if spec.image_shape else [spec.observation_size]
        return network_needs(self, [*features, *self.hidden_sizes, self.embedding_size], self.batch_size)

    def make_encoder(self, spec: EnvSpec) -> Encoder:
        sizes = [*self.hidden_sizes, self.embedding_size]
        return Encoder(spec.groups, self.conv_channels, sizes, activate_output=False, pixels=self.pixels)

    def score(self, context: StepContext) -> Array:
        """Return the novelty of the states just reached, [B]. It may change nothing but `context`."""
        raise NotImplementedError

    def examine(self, *args: Any, **tensors: Any) -> dict[str, Tensor]:
        """The networks' part of `score`, which calls it through `examined`. It may be `Compiled`."""
        raise NotImplementedError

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
        if algorithm.weighs_bonus:
            require(
                self.reward_weight is None,
                f"{name}'s reward_weight does not apply to {other}: set model.beta",
            )
        else:
            require(self.reward_weight is not None, f"with {other}, {name} needs a reward_weight")
        if self.reward_weight:
            algorithm.data.require_changeable_rewards(name)

    def attach(self, algorithm: Algorithm, device: torch.device) -> None:
        self.check_pairing(algorithm)
        name = type(self).__name__
        self.pixels = pixel_normalizer(algorithm.spec, self.standardize_pixels, self.least_pixel_spread)
        with seeded_weights(name):
            network = self.build(algorithm.spec).to(device)
        self.adopt(network, Adam(network.parameters(), self.learning_rate), name)
        self._device, self._on_sequences = device, bool(self.last_steps and algorithm.weighs_bonus)
        self._updater = Updater(
            self.update, lambda: [*self.tensors(), *self.optimizer.tensors.values()], False
        )
        self.examiner = Compiled(f"{name} score", self.examine, self.tensors, enabled=False)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        algorithm_of(trainer).attach(data_of(trainer))
        self.attach(algorithm_of(trainer), trainer.strategy.root_device)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.examiner.enabled = algorithm_of(trainer).compiles
        self._updater.step.enabled = self.examiner.enabled and self._device.type != "cpu"

    def tensor(self, values: Array | Tensor) -> Tensor:
        return upload(values, self._device)

    def examined(self, context: StepContext, **arrays: Array | Tensor) -> Arrays:
        examine = self.examiner if context.training else self.examine
        results = examine(**{name: self.tensor(values) for name, values in arrays.items()})
        return {name: values.cpu().numpy() for name, values in results.items()}

    def on_env_step(self, context: StepContext) -> None:
        if not context.training and self.reward_weight is not None:
            return  # the policy does not see it
        with torch.no_grad():
            score = self.score(context)
        bonus = context.transition["bonus"] = (context.transition.get("bonus", 1.0) * score).astype(
            np.float32
        )
        context.inputs["previous_bonus"] = np.where(context.inputs["is_first"], np.float32(0), bonus)

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        require(chunk["bonus"].isfinite().all(), f"the bonus of {type(self).__name__} became NaN or infinite")
        means = {"reward/extrinsic": chunk["reward"].mean(), "reward/intrinsic": chunk["bonus"].mean()}
        algorithm.record(means)
        if self.pixels:
            self.pixels.observe(chunk["observation"])
        if self.reward_weight:
            chunk["reward"] = chunk["reward"] + self.reward_weight * chunk["bonus"]

    def before_updates(self, algorithm: Algorithm) -> None:
        data, rate = algorithm.data, self.updates_per_step / ranks.world_size()
        if not self._on_sequences:
            for _ in range(int(data.env_steps * rate) - int(data.steps_before_chunk * rate)):
                batch = data.sample_recent(self.batch_size, self.recent_steps, self.generator)
                self._updater(**dict(batch_on(batch, self._device).items()))

    def on_sample(self, algorithm: Algorithm, batch: TensorDict) -> None:
        if self._on_sequences:
            places = torch.arange(batch["valid"].shape[1], device=self._device)
            last = (batch["valid"] * places).amax(1, keepdim=True)
            steps = (last - places[: self.last_steps].flip(0)).clamp(min=-1)  # the last place is never valid
            rows = torch.arange(len(steps), device=self._device)[:, None].expand_as(steps).flatten()
            steps = steps.flatten()
            valid = batch["valid"][rows, steps]
            if valid.is_cpu:  # on a device, dropping a short sequence's padding would make the host wait
                rows, steps = rows[valid], steps[valid]
            self._updater(
                observation=batch["observation"][rows, steps],
                action=batch["action"][rows, steps],
                next_observation=batch["observation"][rows, steps + 1],
                **({} if valid.is_cpu else {"valid": valid}),
            )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        algorithm_of(trainer).record_updates(self._updater)
