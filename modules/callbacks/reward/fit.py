"""Fitting a reward to ranked demonstrations (T-REX, Brown et al. 2019). `P` pairs."""

import itertools
import math

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from rollforge.common.errors import require
from rollforge.modules.callbacks.reward.model import RewardNetwork
from rollforge.modules.callbacks.reward.rounds import LabelledClips
from rollforge.modules.callbacks.reward.snippets import (
    Pairs,
    Snippets,
    bradley_terry_loss,
    comparison_loss,
    snippet_returns,
)
from rollforge.modules.compile.step import Updater
from rollforge.modules.core.optimizer import Adam

_PAIRS_PER_BLOCK = 1024
_CLIPS_PER_STEP, _PAIRS_BESIDE_CLIPS = 48, 16


def _decay(network: RewardNetwork, penalty: float) -> Tensor | float:
    return penalty / 2 * network.squared_weights() if penalty else 0.0


def _finite_metrics(updater: Updater) -> dict[str, float]:
    metrics = updater.drain()[0]
    require(all(map(math.isfinite, metrics.values())), "the reward model diverged: lower its learning_rate")
    return metrics


class PairLearner:
    """Gradient steps on snippet pairs, before the policy's training or during it."""

    def __init__(
        self,
        network: RewardNetwork,
        optimizer: Adam,
        snippets: Snippets,
        batch_size: int,
        penalty: float,
        compiled: bool,
    ) -> None:
        self.network = network
        self.optimizer = optimizer
        self.snippets = snippets
        self.batch_size = batch_size
        self._penalty = penalty
        self._updater = Updater(
            self._update,
            lambda: itertools.chain(network.parameters(), network.buffers(), optimizer.tensors.values()),
            compiled,
        )

    def _update(self, observations: Tensor, inside: Tensor) -> dict[str, Tensor]:
        returns = snippet_returns(self.network.scores(observations), inside)  # [members, P, 2]
        loss = bradley_terry_loss(returns).mean()
        norm = self.optimizer.minimize(len(returns) * loss + _decay(self.network, self._penalty))
        accuracy = (returns[..., 1] > returns[..., 0]).float().mean()
        return {"reward_model/loss": loss, "reward_model/accuracy": accuracy, "reward_model/grad_norm": norm}

    def learn(self, pairs: Pairs) -> dict[str, float]:
        """Take a step on each batch of `pairs`, and return the mean metrics."""
        device = self.network.inputs.shift.device
        for first in range(0, len(pairs.lengths), self.batch_size):
            observations, inside = self.snippets.gather(pairs.rows(slice(first, first + self.batch_size)))
            self._updater(observations=observations.to(device), inside=inside.to(device))
        return _finite_metrics(self._updater)


def learn_from_labels(
    network: RewardNetwork,
    optimizer: Adam,
    penalty: float,
    labelled: LabelledClips,
    snippets: Snippets | None,
    steps: int,
    generator: torch.Generator,
) -> dict[str, float]:
    """Take steps on a teacher's scores and on the demonstrations, each of which counts as one label."""
    device, episodes = network.inputs.shift.device, len(snippets or ())
    share = episodes / (episodes + len(labelled))

    def update(
        clips: Tensor, in_clip: Tensor, preferred: Tensor, compared: Tensor, **pairs: Tensor
    ) -> dict[str, Tensor]:
        returns = (network.scores(clips) * in_clip).sum(-1)  # [members, N]
        loss = (comparison_loss(returns, preferred).mean(0) * compared).sum() / compared.sum()
        decided = compared & (preferred != 0.5)
        right = (returns[:, :, None] > returns[:, None]) == (preferred == 1)
        metrics = {
            "reward_model/label_loss": loss,
            "reward_model/label_accuracy": (right.float().mean(0) * decided).sum() / decided.sum().clamp(1),
        }
        if pairs:
            ranked = snippet_returns(network.scores(pairs["observations"]), pairs["inside"])
            loss = (1 - share) * loss + share * bradley_terry_loss(ranked).mean()
        optimizer.minimize(len(returns) * loss + _decay(network, penalty))
        return metrics

    updater = Updater(update, list, compiled=False)
    for _ in range(steps):
        batch = labelled.draw(_CLIPS_PER_STEP, generator)
        if snippets:
            pairs = snippets.draw(_PAIRS_BESIDE_CLIPS, generator)
            batch["observations"], batch["inside"] = snippets.gather(pairs)
        updater(**{name: values.to(device) for name, values in batch.items()})
    return _finite_metrics(updater)


class RewardFit(LightningModule):
    """The stage before the policy. One Lightning step is a block of pairs."""

    def __init__(self, learner: PairLearner, pairs: Pairs) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._learner = learner
        self._pairs = pairs
        self._block = math.ceil(_PAIRS_PER_BLOCK / learner.batch_size) * learner.batch_size

    def configure_optimizers(self) -> Adam:
        return self._learner.optimizer

    def train_dataloader(self) -> range:
        return range(0, len(self._pairs.lengths), self._block)

    def training_step(self, first: int) -> None:
        metrics = self._learner.learn(self._pairs.rows(slice(first, first + self._block)))
        self.log("loss", metrics["reward_model/loss"], prog_bar=True, logger=False, batch_size=1)
        for logger in self.loggers:
            logger.log_metrics(metrics, step=min(first + self._block, len(self._pairs.lengths)))
