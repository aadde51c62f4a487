"""The callback that replaces the env's reward with one learned from rankings."""

import dataclasses
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.utils._pytree import tree_map_only

from rollforge.common.errors import RollforgeError, log, require, require_non_negative, require_positive
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for
from rollforge.datamodules.demonstrations.episode import Demonstration, split, usable, with_checked_actions
from rollforge.datamodules.demonstrations.source import DemonstrationSource
from rollforge.envs.base import EnvSpec
from rollforge.modules.callbacks.reward import report as reward_report
from rollforge.modules.callbacks.reward.base import LearnedRewardModel
from rollforge.modules.callbacks.reward.clips import Clip
from rollforge.modules.callbacks.reward.exploitation import ranked_statistics
from rollforge.modules.callbacks.reward.fit import PairLearner, RewardFit, learn_from_labels
from rollforge.modules.callbacks.reward.model import Offset
from rollforge.modules.callbacks.reward.queries import PreferenceQuerier, Queries
from rollforge.modules.callbacks.reward.rounds import LabelledClips, padded
from rollforge.modules.callbacks.reward.snippets import Snippets
from rollforge.modules.callbacks.reward.sparse import Terms, bits_in, fit_terms
from rollforge.modules.callbacks.reward.stage import RewardStages
from rollforge.modules.callbacks.reward.teachers import Teacher
from rollforge.modules.compile.step import should_compile
from rollforge.modules.core.algorithm import Algorithm, algorithm_of
from rollforge.modules.core.hooks import network_needs
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.settings import NetworkSettings

_MEMBERS, _SPREAD_PENALTY = 3, 1.0
_FEW_BITS = 40
"""Some sparse reward fits even a shuffled ranking of fewer, such as one of 14 episodes."""
_OF_NETWORKS = (
    "hidden_sizes",
    "activation",
    "members",
    "normalize_observations",
    "learning_rate",
    "weight_penalty",
    "pairs",
    "batch_size",
    "snippet_stride",
    "ordered_starts",
    "pairs_per_step",
    "spread_penalty",
    "teacher",
    "network",
    "conv_channels",
)


def _copy_on_host(state: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to("cpu", copy=True), state)


class RankedReward(LearnedRewardModel):
    """T-REX: learns a reward under which better-ranked snippets sum higher, and trains the policy on it.

    With a teacher, it also has the policy's own behaviour ranked during the run.
    """

    fixed_settings: ClassVar[tuple[str, ...]] = (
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
        "sees_actions",
        "spread_penalty",
        "network",
        "conv_channels",
        "form",
    )

    def __init__(
        self,
        *,
        demonstrations: DemonstrationSource | None = None,
        reuse: str | None = None,
        offset: Offset = "centred",
        hidden_sizes: tuple[int, ...] = (64, 64),
        activation: Activation = "relu",
        members: int | None = None,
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
        sees_actions: bool | Literal["auto"] = "auto",
        spread_penalty: float | Literal["auto"] = "auto",
        teacher: Teacher | None = None,
        queries: Queries | None = None,
        network: NetworkSettings | None = None,
        conv_channels: tuple[int, ...] = (16, 16, 16),
        form: Literal["auto", "sparse", "network"] = "auto",
    ) -> None:
        """
        Args:
            demonstrations: Where the ranked episodes come from. With a teacher, there need be none.
            reuse: An earlier run's `reward/model.pt`, in place of learning from demonstrations.
            offset: Rankings leave the reward's zero open. `centred` standardises it on the
                demonstrations. A number does that and adds itself, as pay for staying alive. `sigmoid`
                squashes the centred reward into (0, 1). `raw` takes the network's output.
            hidden_sizes: Hidden layers of the reward network.
            activation: Follows every hidden layer.
            members: Networks whose rewards are averaged. Null is 3 with a spread penalty or a teacher, which
                need several, and otherwise 1.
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
            sees_actions: Give the reward the action too. `auto` does so if it has hidden layers, and the
                demonstrations have actions.
            spread_penalty: Subtract this multiple of the members' standard deviation from their mean.
                `auto` is 1 with hidden layers, and 0 for a linear reward.
            teacher: Who ranks the policy's own clips during the run: PersonTeacher, TrueReturnTeacher, or
                a class of your own.
            queries: How much the teacher is asked, and when, where that is not the default.
            network: The reward network's inputs, encoders and body, where they are not the defaults.
            conv_channels: Widths of the convolutions of each image.
            form: A `sparse` sum of simple terms, or a `network`. `auto` is sparse unless there is a teacher
                or an image, or a setting of the network or of its training is changed.
        """
        defaults = RankedReward.__init__.__kwdefaults__ or {}
        given = locals()
        changed = [name for name in _OF_NETWORKS if given[name] != defaults[name]]
        require(
            form != "sparse" or not changed,
            f"a sparse reward takes no {', '.join(changed)}: set form to network",
        )
        self.form = "network" if changed else form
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
            demonstrations or reuse or teacher,
            "RankedReward needs demonstrations, a teacher, or a saved reward model to reuse",
        )
        require(
            not pairs_per_step or (demonstrations and not reuse),
            "only a reward that this run learns from demonstrations has pairs: set pairs_per_step to 0",
        )
        require_positive(conv_channels=conv_channels)
        network = network or NetworkSettings()
        require(not network.has_memory, "a learned reward is one of single steps, so it has no memory")
        hidden_sizes = hidden_sizes if network.hidden_sizes is None else network.hidden_sizes
        if spread_penalty == "auto":
            spread_penalty = _SPREAD_PENALTY if hidden_sizes and members != 1 else 0.0
        require_non_negative(spread_penalty=spread_penalty)
        needs_several = bool(spread_penalty or teacher)
        require(
            members != 1 or not needs_several,
            "a spread penalty and a teacher need networks that disagree: set members to 2 or more",
        )
        super().__init__(offset, learning_rate, network)
        self.source = demonstrations
        self.activation = network.activation or activation
        self.members = members or (_MEMBERS if needs_several else 1)
        self.reuse = reuse
        self.hidden_sizes = hidden_sizes
        self.conv_channels = conv_channels
        self.sees_actions = sees_actions
        self.spread_penalty = spread_penalty
        self.normalize_observations = normalize_observations
        self.weight_penalty = weight_penalty
        self.pairs = pairs
        self.pairs_per_step = pairs_per_step
        self.batch_size = batch_size
        self.snippet_lengths = snippet_lengths
        self.snippet_stride = snippet_stride
        self.ordered_starts = ordered_starts
        self.holdout_ratio = holdout_ratio
        self.querier = PreferenceQuerier(teacher, queries or Queries())
        self._goes_on_learning = bool(pairs_per_step or teacher)
        self._train: list[Demonstration] = []
        """These episodes and the held-out ones have the network's inputs as their observations."""
        self._held_out: list[Demonstration] = []
        self._before_labels: dict[str, Any] | None = None
        """The network and its assessment before the teacher's first score."""

    def memory_needs(self, spec: EnvSpec) -> Needs:
        if self.reuse:
            return {}
        rows = 2 * self.batch_size * (self.snippet_lengths[1] // self.snippet_stride)
        needs = network_needs(self, [spec.observation_size, *self.hidden_sizes], rows, self.members)
        return needs | {"the pairs of RankedReward": 100 * self.pairs}  # a dozen indices while they are drawn

    def earlier_stages(self) -> list[RewardStages]:
        return [RewardStages(self)] if self.source or self.reuse else []

    def _build_new(self, has_actions: bool) -> None:
        names = ("hidden_sizes", "activation", "members", "spread_penalty", "conv_channels")
        shape = {name: getattr(self, name) for name in names}
        if self.is_sparse:
            shape |= {"hidden_sizes": (), "members": 1, "spread_penalty": 0.0, "sparse": True}
        action_size = self.spec.action_size if has_actions and self._wants_actions else 0
        self._build(shape | {"action_size": action_size, "inputs": self.network_settings.inputs})

    @property
    def is_sparse(self) -> bool:
        has_images = any(group.is_image for group in self.spec.groups)
        require(
            not (self.form == "sparse" and has_images), "a sparse reward reads no images: set form to network"
        )
        return self.form != "network" and not has_images

    @property
    def too_short(self) -> int:
        """Episodes of at most this many steps teach nothing."""
        return 0 if self.is_sparse else self.snippet_lengths[0]

    @property
    def _wants_actions(self) -> bool:
        return bool(self.hidden_sizes if self.sees_actions == "auto" else self.sees_actions)

    def _snippets(self, episodes: list[Demonstration]) -> Snippets:
        return Snippets(episodes, self.snippet_lengths, self.snippet_stride, self.ordered_starts)

    def _make_learner(self, compiled: bool) -> PairLearner:
        snippets = self._snippets(self._train)
        return PairLearner(
            self.network, self.optimizer, snippets, self.batch_size, self.weight_penalty, compiled
        )

    def choose(self, demonstrations: list[Demonstration], observation_size: int) -> list[Demonstration]:
        """Return the episodes to learn from, worst first, or refuse them."""
        episodes = usable(demonstrations, observation_size, self.too_short)
        try:
            return with_checked_actions(episodes, self.spec) if self._wants_actions else episodes
        except RollforgeError as error:
            require(self.sees_actions == "auto", f"sees_actions is true, but {error}")
            log.info(f"The reward sees no actions, since {error}.")
            return [dataclasses.replace(each, actions=None) for each in episodes]

    def learn(self, demonstrations: list[Demonstration], trainer: Trainer, may_compile: bool) -> None:
        """Fit the reward to episodes from `choose`, with a Trainer of its own."""
        has_actions = all(each.actions is not None for each in demonstrations)
        self._build_new(has_actions)
        self._train, self._held_out = split(self._as_inputs(demonstrations), self.holdout_ratio)
        if self.is_sparse:
            self._learn_terms()
            return
        batches = -(-self.pairs // self.batch_size)
        device = trainer.strategy.root_device
        learner = self._make_learner(may_compile and should_compile("auto", device, batches))
        if self.normalize_observations:
            self.network.fit_inputs(learner.snippets.observations)
        trainer.fit(
            RewardFit(learner, learner.snippets.draw(batches * self.batch_size, generator_for("pairs")))
        )
        self._calibrate()
        self._assess()

    def _learn_terms(self) -> None:
        """Judge the reward on episodes that it has not seen, and then learn it from those too."""
        terms = self.network.ensemble
        assert isinstance(terms, Terms)
        for episodes in (self._train, self._train + self._held_out):
            rows = [torch.from_numpy(each.observations).float() for each in episodes]
            ranks = torch.tensor([each.rank for each in episodes], dtype=torch.float64)
            fit = fit_terms(terms.cpu(), rows, ranks, generator_for("terms"))
            words = terms.describe(torch.cat(rows))
            self.network.to(self._device)
            self.assessment["has_zero"] = fit.has_zero
            self._calibrate()
            if episodes is self._train:
                self._assess()
        require(
            words and not fit.may_be_chance(len(episodes)),
            f"no simple reward explains the ranking of these {len(episodes)} episodes, and a policy would "
            "exploit a freer one: rank more episodes, or give RankedReward a teacher. To try anyway, set its "
            "form to network",
        )
        log.info(f"The ranking is {1 - fit.unexplained:.0%} explained by the reward {words}")
        if bits_in(ranks) < _FEW_BITS:
            log.warning(
                "Chance could explain so small a ranking as well. Check those terms, or rank more episodes."
            )

    def _calibrate(self) -> None:
        """Standardise the reward on all that has been ranked, and note what that earns."""
        clips = LabelledClips(self.querier.rounds, self._recorded_inputs).clips
        train, held_out = (
            [torch.from_numpy(x.observations) for x in xs] for xs in (self._train, self._held_out)
        )
        self.network.calibrate(torch.cat(train + clips).to(self._device))
        if self.network.shape["sparse"] and self.assessment["has_zero"]:  # it may pay for steps alone
            scores = torch.cat([self.network.scores(each.to(self._device)).detach() for each in train], dim=1)
            self.network.outputs.scale.copy_(scores.square().mean().sqrt())
        self.assessment["ranked"] = list(ranked_statistics(self.network, train + held_out + clips))

    def _assess(self) -> None:
        long = [each for each in self._held_out if len(each) > self.snippet_lengths[0]]
        snippets = self._snippets(long) if len({each.rank for each in long}) > 1 else None
        self.assessment |= reward_report.assess(self._reward_on_cpu, self._train, self._held_out, snippets)

    def attach(self, algorithm: Algorithm, device: torch.device) -> None:
        self.spec = algorithm.spec
        if not (self.source or self.reuse or self.assessment):
            self._build_new(has_actions=True)
            self.assessment["blank"] = True
            self._assess()
        super().attach(algorithm, device)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require(self.assessment, "RankedReward has learned nothing yet: its stages run in the fit command")
        require(
            not (self.network.shape["sparse"] and self._goes_on_learning),
            "this reward is sparse, and a teacher needs a network: start a new run on its demonstrations",
        )
        if self.pairs_per_step:
            self._learner = self._make_learner(compiled=False)

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        algorithm = algorithm_of(trainer)
        scored = self.querier.scored_clips()
        if news := self.querier.step(algorithm, self._member_returns):
            if scored - self.querier.scored_clips():
                self._forget_labels()
                news = self.querier.answered
            self._learn_from_labels(algorithm, news * self.querier.queries.updates_per_label)
        if self.querier.teacher:
            algorithm.record({"reward_model/labels": self.querier.answered})

    @torch.no_grad()
    def _member_returns(self, clips: list[Clip]) -> Tensor:
        inputs, inside = padded([*map(self._recorded_inputs, clips)])
        return (self.network.scores(inputs.to(self._device)).cpu() * inside).sum(-1)

    def _forget_labels(self) -> None:
        """Go back to the reward before any score, since a withdrawn one would live on in the weights."""
        if self._before_labels:
            self.network.load_state_dict(self._before_labels["network"])
            self.optimizer.load_state_dict(self._before_labels["optimizer"])
            self.assessment = self._before_labels["assessment"] | {"revision": self.reward_revision + 1}

    def _learn_from_labels(self, algorithm: Algorithm, steps: int) -> None:
        if not (labelled := LabelledClips(self.querier.rounds, self._recorded_inputs)):
            return
        if self._before_labels is None:
            self._before_labels = _copy_on_host(self.model_state() | {"assessment": self.assessment})
        if self.assessment.pop("blank", False) and self.normalize_observations:
            seen = [self._recorded_inputs(x) for each in self.querier.rounds for x in each.clips.values()]
            self.network.fit_inputs(torch.cat(seen).to(self._device))
        snippets = self._snippets(self._train) if self._train else None
        metrics = learn_from_labels(
            self.network, self.optimizer, self.weight_penalty, labelled, snippets, steps, self.generator
        )
        algorithm.record(metrics, steps)
        self.assessment |= {"has_zero": labelled.lengths_differ, "revision": self.reward_revision + 1}
        self._calibrate()

    def before_updates(self, algorithm: Algorithm) -> None:
        data, rate = algorithm.data, self.pairs_per_step / self.batch_size
        if batches := int(data.env_steps * rate) - int(data.steps_before_chunk * rate):
            pairs = self._learner.snippets.draw(batches * self.batch_size, self.generator)
            algorithm.record(self._learner.learn(pairs), batches)
            self._calibrate()

    @property
    def is_being_revised(self) -> bool:
        return self._goes_on_learning or self.reward_revision > 0

    @property
    def reward_revision(self) -> int:
        return int(self.assessment.get("revision", 0))

    @property
    def expects_rankings(self) -> bool:
        return self.querier.is_being_answered

    @property
    def remedy(self) -> str:
        return self.querier.remedy

    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        if self._goes_on_learning and self._train:
            self._assess()
        if self.querier.answered:
            self.save(folder / "reward" / "model.pt")
        return super().report(trainer, folder) | self.querier.report()

    def _own_state(self) -> dict[str, Any]:
        """The episodes are kept only while the reward goes on learning from them."""
        episodes = [[each.state_dict() for each in part] for part in (self._train, self._held_out)]
        return super()._own_state() | {"episodes": episodes if self._goes_on_learning else [[], []]}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "rounds": self.querier.state_dict(),
            "before_labels": self._before_labels,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.querier.load_state_dict(state_dict.get("rounds", []))
        self._before_labels = _copy_on_host(state_dict.get("before_labels"))
        self._train, self._held_out = (
            [*map(Demonstration.from_state_dict, part)] for part in state_dict["episodes"]
        )
