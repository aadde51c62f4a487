"""XQC (Palenicek et al. 2025). `N` is the batch size, `A` the action size and `K` the number of atoms."""

import dataclasses
import math
from typing import Any, ClassVar, Literal, cast

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.io.stored_file import header
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.history import MEMORY_GROUPS, HistoryAlgorithm
from rollforge.modules.core.off_policy import require_bounded_actions
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.targets import move_target
from rollforge.modules.losses.categorical import cross_entropy, mean_of, project_onto
from rollforge.modules.losses.returns import discount_for, td_target
from rollforge.modules.networks.normalizer import ObservationNormalizer, observation_normalizer
from rollforge.modules.networks.return_scale import ReturnScale
from rollforge.modules.networks.settings import NetworkSettings
from rollforge.modules.networks.squashed import squashed_sample
from rollforge.modules.networks.weight_norm_mlp import WeightNormMLP
from rollforge.modules.pointnet.settings import PointCloud

_ATOMS, _LIMIT, _MOMENTUM = 101, 5.0, 0.01


class XQC(HistoryAlgorithm):
    """SAC with batch normalisation, weights of unit length and categorical critics, for few env steps."""

    initial_settings: ClassVar[dict[str, str | None]] = {
        "temperature": "log_temperature",
        "point_cloud.encoder": None,
        "point_cloud.pretraining": None,
    }
    fixed_settings = (
        "hidden_sizes",
        "normalize_observations",
        "temperature",
        "actor",
        "sequence_steps",
        "goal_as_turn",
        "point_cloud",
    )
    uniform_warmup = True
    atoms: Tensor

    def __init__(
        self,
        *,
        learning_rate: float = 1e-3,
        final_learning_rate: float = 3e-5,
        decay_steps: int = 1_000_000,
        batch_size: int = 128,
        updates_per_step: float = 1.0,
        actor_every: int = 3,
        gamma: float | None = None,
        target_rate: float = 0.01,
        temperature: float = 0.01,
        target_entropy: float | None = None,
        hidden_sizes: tuple[int, ...] = (128, 128),
        normalize_observations: bool = True,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        sequence_steps: int = 16,
        goal_as_turn: bool = False,
        point_cloud: PointCloud | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start, for the actor, the critics and the temperature.
            final_learning_rate: The rate that it falls to, linearly.
            decay_steps: The env steps that this fall takes.
            batch_size: Transitions in an update, on each rank.
            updates_per_step: The critics' gradient steps per env step of one rank. It may be a fraction.
            actor_every: Steps of the critics for each step of the actor and the temperature.
            gamma: Discount per env step. Null takes 1 - 5 / the env's time limit, within 0.95 and 0.995.
            target_rate: Tau of the Polyak averaging that moves the target critics in each update.
            temperature: The first weight of the entropy in the scaled return. It is then learned.
            target_entropy: In nats, for actions from -1 to 1. Null takes minus half the action size.
            hidden_sizes: Hidden layers of each critic. The actor's are half as wide.
            normalize_observations: Standardise observations with running statistics before the first
                BatchNorm, whose epsilon would hide those with small units.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            actor: Only its `memory` and `memory_size` apply. The critics read that memory too, and train it.
            sequence_steps: With a memory, the steps of a replayed sequence. Half as many go before them.
            goal_as_turn: Replace a goal's quaternion with the shortest rotation from the object's to it.
            point_cloud: Settings of a frozen PointNet, whose features are one more input. Null has none.
        """
        super().__init__(batch_size=batch_size, updates_per_step=updates_per_step, compile=compile)
        require_positive(learning_rate=learning_rate, decay_steps=decay_steps, actor_every=actor_every)
        require_positive(target_rate=target_rate, temperature=temperature, hidden_sizes=hidden_sizes)
        require_non_negative(final_learning_rate=final_learning_rate)
        require_fraction(target_rate=target_rate)
        require(gamma is None or 0 <= gamma < 1, f"gamma must be at least 0 and below 1, but is {gamma}")
        require(batch_size > 1, "batch normalisation needs a batch_size of 2 or more")
        self.learning_rate = learning_rate
        self.final_learning_rate = final_learning_rate
        self.decay_steps = decay_steps
        self.actor_every = actor_every
        self.target_rate = target_rate
        self.temperature = temperature
        self.target_entropy = target_entropy
        self.hidden_sizes = hidden_sizes
        self.goal_as_turn = goal_as_turn
        self.point_cloud = point_cloud
        self.gamma = cast(float, gamma)  # `build` replaces a null
        self._updates = 0
        self.normalize_observations = normalize_observations
        require_positive(sequence_steps=sequence_steps)
        self.sequence_steps = sequence_steps
        self.actor_settings = actor or NetworkSettings()
        require(
            dataclasses.replace(self.actor_settings, memory=None, memory_size=None) == NetworkSettings(),
            "of the actor's settings, XQC takes only memory and memory_size: use SAC",
        )

    def build(self, spec: EnvSpec) -> None:
        require_bounded_actions(spec, type(self).__name__)
        require(not spec.has_images, "XQC does not take image observations: use SAC")
        self.gamma = discount_for(spec.max_episode_steps, self.gamma, least=0.95)
        groups = self.use_goal_inputs(spec, self.goal_as_turn)
        groups, _ = self.use_memories(groups, actor=self.actor_settings)
        self.normalizer = observation_normalizer(
            groups, self.normalize_observations, unscaled=MEMORY_GROUPS.values()
        )
        size = sum(group.size for group in groups)
        halves = [math.ceil(width / 2) for width in self.hidden_sizes]
        # The actor's statistics move only in its own steps, so each of those counts for several.
        momentum = 1 - (1 - _MOMENTUM) ** self.actor_every
        self.actor = WeightNormMLP(1, [size, *halves, 2 * spec.action_size], momentum)
        self.critics = WeightNormMLP(2, [size + spec.action_size, *self.hidden_sizes, _ATOMS], _MOMENTUM)
        self.target_critics = self.make_target(self.critics)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(self.temperature)))
        self.return_scale = ReturnScale(self.gamma, _LIMIT)
        self.register_buffer("atoms", torch.linspace(-_LIMIT, _LIMIT, _ATOMS))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.actor_updater = self.make_updater(self.update_actor)

    def configure_optimizers(self) -> list[Adam]:
        self.actor_optimizer = Adam([*self.actor.parameters(), self.log_temperature], self.learning_rate)
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *self.memory_parameters("actor")], self.learning_rate
        )
        return [self.actor_optimizer, self.critic_optimizer]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        header(checkpoint)["updates"] = self._updates

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._updates = header(checkpoint)["updates"]

    def gaussian(self, observation: Tensor, batch_statistics: bool = False) -> tuple[Tensor, Tensor]:
        """Return the policy's mean and log standard deviation, before the squashing."""
        mean, log_std = self.actor(self.normalizer(observation), batch_statistics)[0].chunk(2, dim=-1)
        return mean, log_std.clamp(-10.0, 2.0)

    def greedy(self, observation: Tensor) -> Tensor:
        return self.gaussian(self.network_inputs(observation))[0].tanh()

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return {"action": squashed_sample(*self.gaussian(self.network_inputs(observation)), noise)[0]}

    def learn(self, chunk: TensorDict) -> None:
        if isinstance(self.normalizer, ObservationNormalizer):
            observations = self.data.with_prior(chunk["observation"], self.generator)
            self.normalizer.update(self.network_inputs(observations, in_blocks=True))
        steps = self.data.steps_before_chunk
        self.critic_optimizer.set_learning_rate(self.rate_after(steps))
        # The actor's schedule advances only with its own steps, as in the authors' code.
        self.actor_optimizer.set_learning_rate(self.rate_after(steps / self.actor_every))
        self.record({"learning_rate": self.rate_after(steps)})
        shape = (self.batch_size, self.spec.action_size)
        for batch in self.scaled_batches(chunk, self.return_scale):
            self.updater(**batch, noise=self.randn(*shape))
            if self._updates % self.actor_every == 0:
                self.actor_updater(
                    observation=batch["observation"], **self.history_in(batch), noise=self.randn(*shape)
                )
            self._updates += 1

    def rate_after(self, steps: float) -> float:
        progress = min(1.0, steps / self.decay_steps)
        return self.learning_rate + progress * (self.final_learning_rate - self.learning_rate)

    def critic_loss(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss of both critics' logits, [2, N, K], for the target's probabilities, [N, K]."""
        return cross_entropy(logits, target).mean(-1).sum()

    def actor_loss(self, q: Tensor, log_prob: Tensor) -> Tensor:
        """Return the actor's loss, given the lower value and the log-probability of its actions, [N] each."""
        return (self.log_temperature.detach().exp() * log_prob - q).mean()

    def update(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        noise: Tensor,
    ) -> dict[str, Tensor]:
        """Step the critics. Both states go through them as one batch, so that they share its statistics."""
        count = len(reward)
        divisor = self.return_scale.scale
        with torch.no_grad():
            next_action, log_prob = squashed_sample(*self.gaussian(next_observation), noise)
        features = self.normalizer(torch.cat([observation, next_observation]))
        both = torch.cat([features, torch.cat([action, next_action])], 1)
        with torch.no_grad():
            ahead = self.target_critics(both, batch_statistics=True)[:, count:]  # [2, N, K]
            first, second = mean_of(ahead, self.atoms)
            probabilities = torch.where((first <= second)[:, None], ahead[0], ahead[1]).softmax(-1)
            soft_atoms = self.atoms - self.log_temperature.exp() * log_prob[:, None]
            values = td_target(reward[:, None] / divisor, soft_atoms, terminated[:, None], self.gamma)
            target = project_onto(self.atoms, values, probabilities)
        logits = self.critics(both, batch_statistics=True)[:, :count]
        loss = self.critic_loss(logits, target)
        grad_norm = self.critic_optimizer.minimize(loss)
        self.critics.project()
        move_target(self.target_critics, self.critics, self.target_rate)
        return {
            "loss/critic": loss,
            "grad_norm/critic": grad_norm,
            "q_value": mean_of(logits, self.atoms).mean() * divisor,
            "reward_divisor": divisor,
            "clamped_mass": (probabilities * (values.abs() > _LIMIT)).sum(-1).mean(),
        }

    def update_actor(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        """Step the actor and the temperature, against critics that use their running statistics."""
        action, log_prob = squashed_sample(*self.gaussian(observation, batch_statistics=True), noise)
        logits = self.critics(torch.cat([self.normalizer(observation), action], 1))
        q = torch.minimum(*mean_of(logits, self.atoms))
        temperature = self.log_temperature.exp()
        entropy = -log_prob.detach().mean()
        wanted = -self.spec.action_size / 2 if self.target_entropy is None else self.target_entropy
        loss = self.actor_loss(q, log_prob)
        grad_norm = self.actor_optimizer.minimize(loss + temperature * (entropy - wanted))
        self.actor.project()
        return {
            "loss/actor": loss,
            "grad_norm/actor": grad_norm,
            "entropy": entropy,
            "temperature": temperature,
        }
