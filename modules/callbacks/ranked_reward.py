"""The callback that replaces the env's reward with one learned from ranked demonstrations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import stored_file
from rollforge.common.errors import require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for, seed_for, seeded_weights
from rollforge.datamodules.demonstrations.episode import Demonstration, split, usable
from rollforge.datamodules.demonstrations.recording import record
from rollforge.datamodules.demonstrations.snippets import Snippets
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.envs.base import EnvSpec
from rollforge.modules.callbacks import reward_report
from rollforge.modules.callbacks.reward_learning import PairLearner, RewardFit
from rollforge.modules.core.access import algorithm_of
from rollforge.modules.core.algorithm import UPDATES_WORTH_COMPILING, Algorithm
from rollforge.modules.core.companion import CompanionModel, network_needs
from rollforge.modules.core.compiler import has_compiler
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.reward import Offset, RewardNetwork
from rollforge.modules.stages.reward import RewardStages

_UNSEEN_NOISE_LEVELS = (0.0, 0.1, 0.2, 0.4)


class RankedReward(CompanionModel):
    """T-REX: learns a reward under which better-ranked snippets sum higher, and trains the policy on it."""

    fixed_settings = (
        "demonstrations",
        "learning_rate",
        "weight_penalty",
        "batch_size",
        "reuse",
        "offset",
        "hidden_sizes",
        "activation",
        "members",
        "normalize_observations",
        "pairs",
        "snippet_lengths",
        "snippet_stride",
        "ordered_starts",
        "holdout_ratio",
        "pairs_per_step",
    )

    def __init__(
        self,
        demonstrations: DemonstrationSource | None = None,
        reuse: str | None = None,
        offset: Offset = "centred",
        hidden_sizes: tuple[int, ...] = (64, 64),
        activation: Activation = "relu",
        members: int = 1,
        normalize_observations: bool = True,
        learning_rate: float = 1e-3,
        weight_penalty: float = 0.0,
        pairs: int = 60_000,
        batch_size: int = 64,
        snippet_lengths: tuple[int, int] = (30, 100),
        snippet_stride: int = 2,
        ordered_starts: bool = True,
        holdout_ratio: float = 0.25,
        pairs_per_step: float = 0.0,
    ) -> None:
        """
        Args:
            demonstrations: Where the ranked episodes come from.
            reuse: An earlier run's `reward/model.pt`, to use as it is. Only `offset` then applies.
            offset: Rankings leave the reward's zero open. `centred` standardises it on the
                demonstrations. A number does that and adds itself, as pay for staying alive. `sigmoid`
                squashes the centred reward into (0, 1). `raw` takes the network's output.
            hidden_sizes: Hidden layers of the reward network.
            activation: Follows every hidden layer.
            members: Networks whose rewards are averaged.
            normalize_observations: Standardise the network's input on the demonstrations.
            learning_rate: Adam's rate.
            weight_penalty: Weight of half the squared norm of each member's weights, in its loss.
            pairs: Snippet pairs to learn from before the policy starts, rounded up to whole batches.
            batch_size: Pairs in a gradient step.
            snippet_lengths: Env steps that a snippet spans: from the first, up to but not the second.
            snippet_stride: Take every n-th observation of a snippet.
            ordered_starts: The better snippet never starts earlier than the worse, as in T-REX. That teaches
                that later in an episode is better, whatever the ranking says.
            holdout_ratio: The share of episodes that is kept for checking the reward.
            pairs_per_step: Go on learning during the policy's training, from this many pairs per env step.
        """
        require_positive(hidden_sizes=hidden_sizes, members=members, learning_rate=learning_rate, pairs=pairs)
        require_positive(
            batch_size=batch_size, snippet_lengths=snippet_lengths, snippet_stride=snippet_stride
        )
        require_non_negative(weight_penalty=weight_penalty, pairs_per_step=pairs_per_step)
        require(
            snippet_lengths[0] < snippet_lengths[1], f"snippet_lengths must rise, but is {snippet_lengths}"
        )
        require(0 <= holdout_ratio <= 0.5, f"holdout_ratio must be from 0 to 0.5, but is {holdout_ratio}")
        require(
            demonstrations or reuse, "RankedReward needs demonstrations, or a saved reward model to reuse"
        )
        require(
            not (reuse and pairs_per_step),
            "a reused reward model cannot go on learning: set pairs_per_step to 0",
        )
        self.source, self.reuse, self.offset = demonstrations, reuse, offset
        self.hidden_sizes, self.activation, self.members = hidden_sizes, activation, members
        self.normalize_observations, self.learning_rate = normalize_observations, learning_rate
        self.weight_penalty, self.pairs, self.batch_size = weight_penalty, pairs, batch_size
        self.snippet_lengths, self.snippet_stride = snippet_lengths, snippet_stride
        self.ordered_starts, self.holdout_ratio, self.pairs_per_step = (
            ordered_starts,
            holdout_ratio,
            pairs_per_step,
        )
        self._device = torch.device("cpu")
        self._train: list[Demonstration] = []
        self._held_out: list[Demonstration] = []
        self.assessment: dict[str, Any] = {}

    def memory_needs(self, spec: EnvSpec) -> Needs:
        if self.reuse:
            return {}
        rows = 2 * self.batch_size * (self.snippet_lengths[1] // self.snippet_stride)
        needs = network_needs(self, [spec.observation_size, *self.hidden_sizes], rows, self.members)
        return needs | {"the pairs of RankedReward": 100 * self.pairs}  # a dozen indices while they are drawn

    def earlier_stages(self) -> list[RewardStages]:
        return [RewardStages(self)]

    def _build(self, shape: dict[str, Any]) -> None:
        with seeded_weights("reward model"):
            self.network = RewardNetwork(**shape).to(self._device)
        self.adopt(self.network, Adam(self.network.parameters(), self.learning_rate), "reward model")

    def _snippets(self, episodes: list[Demonstration]) -> Snippets:
        return Snippets(episodes, self.snippet_lengths, self.snippet_stride, self.ordered_starts)

    def _make_learner(self, compiled: bool) -> PairLearner:
        snippets = self._snippets(self._train)
        return PairLearner(
            self.network, self.optimizer, snippets, self.batch_size, self.weight_penalty, compiled
        )

    def choose(self, demonstrations: list[Demonstration], observation_size: int) -> list[Demonstration]:
        """Return the episodes to learn from, worst first, or refuse them."""
        return usable(demonstrations, observation_size, self.snippet_lengths[0])

    def learn(self, demonstrations: list[Demonstration], trainer: Trainer, may_compile: bool) -> None:
        """Fit the reward to episodes from `choose`, with a Trainer of its own."""
        self._train, self._held_out = split(demonstrations, self.holdout_ratio)
        size = demonstrations[0].observations.shape[1]
        self._build(
            {
                "observation_size": size,
                "hidden_sizes": self.hidden_sizes,
                "activation": self.activation,
                "members": self.members,
            }
        )
        batches = -(-self.pairs // self.batch_size)
        learner = self._make_learner(may_compile and batches >= UPDATES_WORTH_COMPILING and has_compiler())
        if self.normalize_observations:
            self.network.inputs.fit(learner.snippets.observations)
        trainer.fit(
            RewardFit(learner, learner.snippets.draw(batches * self.batch_size, generator_for("pairs")))
        )
        self.network.calibrate(learner.snippets.observations)
        self._assess()

    def _assess(self) -> None:
        comparable = len({each.rank for each in self._held_out}) > 1
        snippets = self._snippets(self._held_out) if comparable else None
        self.assessment = reward_report.assess(self._reward_on_cpu, self._train, self._held_out, snippets)

    def save(self, path: Path) -> None:
        stored_file.save({"reward_model": self.state_dict()}, path)

    def load(self, path: Path, observation_size: int) -> None:
        state = stored_file.load(path, "reward model").get("reward_model")
        require(state, f"{path} is not a reward model: a run saves its own as reward/model.pt")
        assert state is not None
        size = state["shape"]["observation_size"]
        require(
            size == observation_size,
            f"{path} takes observations of size {size}, but the env's have size {observation_size}",
        )
        self.load_state_dict(state)

    def check_pairing(self, algorithm: Algorithm) -> None:
        require(not algorithm.spec.has_images, "RankedReward does not take image observations")
        algorithm.data.require_changeable_rewards("RankedReward")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Take the reward that rank 0 has learned or loaded. A resume brings its own."""
        self._device = trainer.strategy.root_device
        state = trainer.strategy.broadcast(self._own_state() if self.assessment else None)
        if state:
            self.load_state_dict(state | {"generators": []})

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require(self.assessment, "RankedReward has learned nothing yet: its stages run in the fit command")
        if self.pairs_per_step:
            self._learner = self._make_learner(compiled=False)

    def learned_reward(self, transitions: Mapping[str, Tensor]) -> Tensor:
        return self.network.forward(transitions["observation"].to(self._device), self.offset)

    def _reward_on_cpu(self, observation: Tensor) -> Tensor:
        return self.learned_reward({"observation": observation}).cpu()

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        chunk["reward"] = reward = self.learned_reward(chunk)
        algorithm.record(
            {
                "reward_model/mean": reward.mean(),
                "reward_model/negative_share": (reward < 0).float().mean(),
            }
        )

    def before_updates(self, algorithm: Algorithm) -> None:
        data, rate = algorithm.data, self.pairs_per_step / self.batch_size
        if batches := int(data.env_steps * rate) - int(data.steps_before_chunk * rate):
            snippets = self._learner.snippets
            algorithm.record(
                self._learner.learn(snippets.draw(batches * self.batch_size, self.generator)), batches
            )
            self.network.calibrate(snippets.observations.to(self._device))

    def on_sample(self, algorithm: Algorithm, batch: TensorDict) -> None:
        if self.pairs_per_step:  # the replay's rewards are those of an older model
            batch["reward"] = self.learned_reward(batch)

    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        """Plot the reward on the demonstrations, and on the trained policy under rising noise."""
        algorithm = algorithm_of(trainer)
        if self.pairs_per_step:
            self._assess()
        state = algorithm.generator.get_state()  # the run may yet be extended
        unseen = [
            episode
            for index, noise in enumerate(_UNSEEN_NOISE_LEVELS)
            for episode in record(algorithm.data, algorithm, 3, seed_for("unseen", index), "unseen", noise)
        ]
        algorithm.generator.set_state(state)
        points = reward_report.return_points(self._reward_on_cpu, unseen)
        if points or self.assessment["train"]:
            reward_report.plot(folder / "reward.png", self.assessment, points)
        return dict(self.assessment["figures"])

    def _own_state(self) -> dict[str, Any]:
        """The episodes are kept only while the reward goes on learning from them."""
        episodes = [[each.state_dict() for each in part] for part in (self._train, self._held_out)]
        return {
            **self.model_state(),
            "shape": self.network.shape,
            "assessment": self.assessment,
            "episodes": episodes if self.pairs_per_step else [[], []],
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._own_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._build(state_dict["shape"])
        super().load_state_dict(state_dict)
        self.assessment = state_dict["assessment"]
        self._train, self._held_out = (
            [*map(Demonstration.from_state_dict, part)] for part in state_dict["episodes"]
        )
