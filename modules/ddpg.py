"""Deep deterministic policy gradient (Lillicrap et al. 2016), as used with hindsight. `N` rows."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import upload
from rollforge.common.errors import (
    RollforgeError,
    log,
    require,
    require_fraction,
    require_non_negative,
    require_positive,
)
from rollforge.datamodules.off_policy import HindsightDataModule
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.off_policy import OffPolicyAlgorithm, move_target, require_bounded_actions
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.losses.returns import td_target
from rollforge.modules.networks.encoder import unread_groups
from rollforge.modules.networks.goal_networks import FusedNetwork, GoalNormalizer
from rollforge.modules.networks.settings import NetworkSettings, actor_and_critic, require_no_memory
from rollforge.modules.pointnet.inputs import clouds_of
from rollforge.modules.pointnet.network import PointNet
from rollforge.modules.pointnet.settings import PointCloud


class DDPG(OffPolicyAlgorithm):
    """A deterministic policy for bounded continuous actions, on one task or on many at once."""

    goal_data_class = HindsightDataModule
    abilities = frozenset(["float images"])
    fixed_settings = (
        "hidden_sizes",
        "observation_limit",
        "normalized_limit",
        "align_quaternions",
        "goal_as_turn",
        "point_cloud",
        "actor",
        "critic",
    )
    surfaces: Tensor
    initial_settings: ClassVar[dict[str, str | None]] = {
        "point_cloud.encoder": None,
        "point_cloud.pretraining": None,
    }

    def __init__(
        self,
        learning_rate: float = 1e-3,
        critic_learning_rate: float | None = None,
        batch_size: int = 256,
        samples_per_step: float = 12.8,
        updates_per_chunk: int | None = None,
        gamma: float = 0.98,
        target_rate: float = 0.05,
        reward_range: tuple[float, float] | None = None,
        action_penalty: float = 0.0,
        action_noise: float = 0.2,
        random_action_ratio: float = 0.3,
        hidden_sizes: tuple[int, ...] = (256, 256, 256),
        observation_limit: float = 200.0,
        normalized_limit: float = 5.0,
        align_quaternions: bool = False,
        goal_as_turn: bool = False,
        point_cloud: PointCloud | None = None,
        compile: bool | Literal["auto"] = "auto",
        n_step: int = 1,
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate for the actor.
            critic_learning_rate: The same for the critic. Null takes `learning_rate`.
            batch_size: Transitions of each training task in an update, on each rank.
            samples_per_step: Transitions drawn per new one, rounded down to whole updates in each chunk.
                Chunks that earn less than one save up for it.
            updates_per_chunk: Gradient steps after each chunk, in place of that.
            gamma: Discount per env step.
            target_rate: Polyak averaging's tau: how far the target networks move, after each chunk's updates.
            reward_range: The least and the most that a step pays. The critic's target is clipped to what
                those can sum to.
            action_penalty: Weight of the mean squared action in the actor's loss.
            action_noise: Standard deviation of the exploration noise, for actions from -1 to 1.
            random_action_ratio: The probability of a wholly random action.
            hidden_sizes: Hidden layers of the actor, and of the critic.
            observation_limit: Clip observations to within this of 0, before they are standardised.
            normalized_limit: The same, afterwards.
            align_quaternions: Goals end in a quaternion: show it with the sign nearer to the achieved one.
            goal_as_turn: Show only the turn that is left to that quaternion, the shorter way.
            point_cloud: Settings of the PointNet. Null has none.
            compile: Compile the gradient step. `auto` does so on runs long enough to repay it.
            n_step: Rewards in a target, before it bootstraps. An episode's end cuts the sum short.
            actor: The actor's inputs, encoders and body, where they are not the defaults.
            critic: The same for the critic.
        """
        require_positive(batch_size=batch_size, samples_per_step=samples_per_step)
        super().__init__(batch_size, samples_per_step / batch_size, compile, gamma, n_step)
        require_positive(learning_rate=learning_rate, critic_learning_rate=critic_learning_rate)
        require_positive(
            updates_per_chunk=updates_per_chunk, target_rate=target_rate, hidden_sizes=hidden_sizes
        )
        require_positive(observation_limit=observation_limit, normalized_limit=normalized_limit)
        require_non_negative(action_penalty=action_penalty, action_noise=action_noise)
        require_fraction(target_rate=target_rate, random_action_ratio=random_action_ratio)
        require(0 <= gamma < 1, f"gamma must be at least 0 and below 1, but is {gamma}")
        require(not reward_range or reward_range[0] < reward_range[1], "reward_range must rise")
        self.learning_rate, self.critic_learning_rate = learning_rate, critic_learning_rate or learning_rate
        self.samples_per_step, self.updates_per_chunk = samples_per_step, updates_per_chunk
        self.target_rate, self.reward_range = target_rate, reward_range
        self.action_penalty, self.action_noise = action_penalty, action_noise
        self.random_action_ratio, self.hidden_sizes = random_action_ratio, hidden_sizes
        self.observation_limit, self.normalized_limit = observation_limit, normalized_limit
        self.align_quaternions, self.goal_as_turn = align_quaternions, goal_as_turn
        self.point_cloud, self._has_warned = point_cloud, False
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)
        require_no_memory(self, self.actor_settings, self.critic_settings)

    def updates_in_chunk(self, data: RolloutDataModule) -> int:
        batches = int(data.chunk_size * self.samples_per_step / self.batch_size + 1e-9)
        return self.updates_per_chunk or batches // data.spec.training_tasks

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        whole = self.updates_in_chunk(data)
        return whole / data.chunk_size if whole else self.updates_per_step / data.spec.training_tasks

    def update_ratio(self) -> float:
        return self.updates_per_transition(self.data)

    def updates_due(self) -> int:
        if whole := self.updates_in_chunk(self.data):
            return whole if self.data.steps_to_learn_from else 0
        return super().updates_due()

    @property
    def rows_per_update(self) -> int:
        return self.batch_size * self.spec.training_tasks

    def attach(self, data: RolloutDataModule, training: bool = True) -> None:
        super().attach(data, training)
        if training and (fault := self._outside_reward_range(self.data.trial_rewards)):
            raise RollforgeError(fault)

    def _outside_reward_range(self, rewards: Sequence[float]) -> str:
        low, high = self.reward_range or (-math.inf, math.inf)
        for reward in (each for each in rewards if not low - 1e-5 <= each <= high + 1e-5):
            return (
                f"a step pays {reward:g}, but model.reward_range is [{low:g}, {high:g}], which would clip "
                "its value away: set it to the least and the most that a step pays, or to null"
            )
        return ""

    def build(self, spec: EnvSpec) -> None:
        require_bounded_actions(spec, "DDPG")
        limits = self.observation_limit, self.normalized_limit
        self.normalizer = GoalNormalizer(spec, *limits, self.align_quaternions, self.goal_as_turn)
        groups, cloud, actions = self.normalizer.groups, self.point_cloud, spec.action_size
        if cloud:
            self.register_buffer("surfaces", torch.from_numpy(self.data.factory.surfaces), persistent=False)
        else:
            self.unread_groups = unread_groups(groups, self.actor_settings)
        self.encoder = (
            PointNet(cloud.feature_size).requires_grad_(False) if cloud and not cloud.finetune else None
        )
        own = [PointNet(cloud.feature_size) if cloud and cloud.finetune else None for _ in range(2)]
        self.actor = FusedNetwork(groups, self.actor_settings, actions, self.hidden_sizes, 0, cloud, own[0])
        self.critic = FusedNetwork(groups, self.critic_settings, 1, self.hidden_sizes, actions, cloud, own[1])
        self.target_actor = self.make_target(self.actor)
        self.target_critic = self.make_target(self.critic)

    def configure_optimizers(self) -> list[Adam]:
        self.actor_optimizer = Adam(self.actor.parameters(), self.learning_rate)
        self.critic_optimizer = Adam(self.critic.parameters(), self.critic_learning_rate)
        return [self.actor_optimizer, self.critic_optimizer]

    def view(self, observation: Tensor, points: Tensor | None = None) -> Tensor:
        """Return the posed clouds, or a frozen encoder's features of them.

        `points` chooses among the surface's points, and defaults to the first.
        """
        assert self.point_cloud is not None
        surfaces = (
            self.surfaces[:, : self.point_cloud.num_points] if points is None else self.surfaces[:, points]
        )
        clouds = clouds_of(self.spec, observation, surfaces, self.point_cloud)
        if not self.encoder:
            return clouds
        return self.encoder.forward(clouds) if points is None else self.encoder.in_blocks(clouds)

    def inputs(self, observation: Tensor, view: Tensor | None = None) -> list[Tensor]:
        """Return what the networks read."""
        if not self.point_cloud:
            return [self.normalizer(observation)]
        return [self.normalizer(observation), self.view(observation) if view is None else view]

    def greedy(self, observation: Tensor) -> Tensor:
        return self.actor.forward(*self.inputs(observation)).tanh()

    def exploration_noise(self, envs: int) -> Tensor:
        """Return Gaussian noise, a uniform action, and 1 where that action is taken, side by side."""
        gaussian = self.randn(envs, self.spec.action_size)
        uniform = 2 * torch.rand(gaussian.shape, **self.draw()) - 1
        swapped = torch.rand(envs, 1, **self.draw()) < (
            1 if self.data.warming_up else self.random_action_ratio
        )
        return torch.cat([gaussian, uniform, swapped], dim=1)

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        gaussian, uniform, swapped = noise.split(self.spec.action_size, dim=1)
        noisy = self.greedy(observation) + self.action_noise * gaussian
        return {"action": torch.where(swapped > 0, uniform, noisy.clamp(-1, 1))}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.explorer.enabled &= (
            self.data.device.type != "cpu"
        )  # there, it acts too rarely to repay compiling

    def learn(self, chunk: TensorDict) -> None:
        self.normalizer.update(
            self.normalizer.select(upload(self.data.new_observations(self.generator), self.device))
        )
        self.record({"learning_rate": self.learning_rate})
        if self.reward_range and not self._has_warned:
            fault = self._outside_reward_range(torch.stack(chunk["reward"].aminmax()).tolist())
            if fault:
                self._has_warned = True
                log.warning(f"{fault.capitalize()}.")
        moves_targets = bool(self.updates_in_chunk(self.data))
        for batch in self.batches():
            moves_targets = True
            if self.point_cloud:  # outside the update, whose trace would unroll the encoder's many blocks
                order = torch.randperm(self.surfaces.shape[1], **self.draw())
                points = order[: self.point_cloud.num_points]
                batch["view"] = self.view(batch["observation"], points)
                batch["next_view"] = self.view(batch["next_observation"], points)
            self.updater(**batch)
        if moves_targets:
            move_target(self.target_actor, self.actor, self.target_rate)
            move_target(self.target_critic, self.critic, self.target_rate)

    def q_target(
        self, reward: Tensor, next_q: Tensor, terminated: Tensor, discount: Tensor | None = None
    ) -> Tensor:
        target = td_target(reward, next_q, terminated, self.gamma if discount is None else discount)
        if not self.reward_range:
            return target
        low, high = self.reward_range  # an episode may end after one step, or go on for ever
        return target.clamp(min(low, low / (1 - self.gamma)), max(high, high / (1 - self.gamma)))

    def update(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        view: Tensor | None = None,
        next_view: Tensor | None = None,
        discount: Tensor | None = None,
    ) -> dict[str, Tensor]:
        seen = self.inputs(observation, view)
        with torch.no_grad():
            next_seen = self.inputs(next_observation, next_view)
            next_q = self.target_critic(*next_seen, self.target_actor(*next_seen).tanh())[:, 0]
            target = self.q_target(reward, next_q, terminated, *([] if discount is None else [discount]))
        q = self.critic(*seen, action)[:, 0]
        critic_loss = (q - target).square().mean()
        fresh_action = self.actor(*seen).tanh()
        actor_loss = (
            self.action_penalty * fresh_action.square().mean() - self.critic(*seen, fresh_action).mean()
        )

        tasks = self.spec.training_tasks  # the tasks' mean losses are summed
        critic_gradient = self.critic_optimizer.gradients(tasks * critic_loss)
        return {
            "grad_norm/actor": self.actor_optimizer.minimize(tasks * actor_loss),
            "grad_norm/critic": self.critic_optimizer.apply(critic_gradient),
            "loss/critic": critic_loss,
            "loss/actor": actor_loss,
            "q_value": q.mean(),
            "td_error": (q - target).abs().mean(),
        }
