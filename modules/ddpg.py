"""Deep deterministic policy gradient (Lillicrap et al. 2016), as used with hindsight. `N` rows."""

from typing import ClassVar, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.devices import upload
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.datamodules.hindsight import HindsightDataModule
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import vector_size
from rollforge.modules.core.off_policy import OffPolicyAlgorithm, require_bounded_actions
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.targets import move_target
from rollforge.modules.losses.returns import td_target
from rollforge.modules.networks.builder import build_network
from rollforge.modules.networks.encoder import unread_groups
from rollforge.modules.networks.goals import GoalInputs, GoalView
from rollforge.modules.networks.normalizer import ClippedNormalizer
from rollforge.modules.networks.return_scale import RewardRange
from rollforge.modules.networks.settings import NetworkSettings, actor_and_critic, require_no_memory
from rollforge.modules.pointnet.fusion import FusedNetwork
from rollforge.modules.pointnet.settings import PointCloud


class DDPG(OffPolicyAlgorithm):
    """A deterministic policy for bounded continuous actions, on one task or on many at once."""

    goal_data_class = HindsightDataModule
    abilities = frozenset(["float images"])
    fixed_settings = (
        "hidden_sizes",
        "observation_limit",
        "normalized_limit",
        "min_observation_std",
        "normalize_rewards",
        "sees_achieved_goal",
        "align_quaternions",
        "goal_as_turn",
        "point_cloud",
        "actor",
        "critic",
    )
    goal_inputs: GoalInputs
    point_cloud: PointCloud | None
    initial_settings: ClassVar[dict[str, str | None]] = {
        "point_cloud.encoder": None,
        "point_cloud.pretraining": None,
    }

    def __init__(
        self,
        *,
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
        observation_limit: float | None = None,
        normalized_limit: float = 5.0,
        align_quaternions: bool = False,
        goal_as_turn: bool = False,
        point_cloud: PointCloud | None = None,
        compile: bool | Literal["auto"] = "auto",
        n_step: int = 1,
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        min_observation_std: float = 0.0,
        normalize_rewards: bool = True,
        sees_achieved_goal: bool = True,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate for the actor.
            critic_learning_rate: Adam's rate for the critic. Null takes `learning_rate`.
            batch_size: Transitions of each training task in an update, on each rank.
            samples_per_step: Transitions drawn per new one, rounded down to whole updates in each chunk.
                Chunks that earn less than one save up for it.
            updates_per_chunk: Gradient steps after each chunk, in place of that.
            gamma: Discount per env step.
            target_rate: Polyak averaging's tau: how far the target networks move, after each chunk's updates.
            reward_range: The least and the most that a step pays. The critic's target is clipped to what
                those can sum to. A reward outside the range widens it.
            action_penalty: Weight of the mean squared action in the actor's loss.
            action_noise: Standard deviation of the exploration noise, for actions from -1 to 1.
            random_action_ratio: The probability of a wholly random action.
            hidden_sizes: Hidden layers of the actor, and of the critic.
            observation_limit: Clip observations to within this of 0, before they are standardised.
                Null does not.
            normalized_limit: Clip standardised observations to within this of 0.
            align_quaternions: Only choose the sign of a goal's quaternion. `goal_as_turn` supersedes this.
            goal_as_turn: Replace such a goal with the shortest rotation from the object's orientation to it.
            point_cloud: Settings of the PointNet. Null has none.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            n_step: Rewards in a target, before it bootstraps. An episode's end cuts the sum short.
            actor: The actor's inputs, encoders and body, where they are not the defaults.
            critic: The critic's inputs, encoders and body, where they are not the defaults.
            min_observation_std: The least standard deviation by which an observation is divided.
            normalize_rewards: Divide rewards by the largest absolute one so far.
            sees_achieved_goal: The networks read that group, unless `goal_as_turn` or a cloud replaces it.
        """
        require_positive(batch_size=batch_size, samples_per_step=samples_per_step)
        super().__init__(
            batch_size=batch_size,
            updates_per_step=samples_per_step / batch_size,
            compile=compile,
            gamma=gamma,
            n_step=n_step,
        )
        require_positive(learning_rate=learning_rate, critic_learning_rate=critic_learning_rate)
        require_positive(
            updates_per_chunk=updates_per_chunk, target_rate=target_rate, hidden_sizes=hidden_sizes
        )
        require_positive(observation_limit=observation_limit, normalized_limit=normalized_limit)
        require_non_negative(action_penalty=action_penalty, action_noise=action_noise)
        require_non_negative(min_observation_std=min_observation_std)
        require_fraction(target_rate=target_rate, random_action_ratio=random_action_ratio)
        require(0 <= gamma < 1, f"gamma must be at least 0 and below 1, but is {gamma}")
        require(not reward_range or reward_range[0] < reward_range[1], "reward_range must rise")
        self.learning_rate = learning_rate
        self.critic_learning_rate = critic_learning_rate or learning_rate
        self.updates_per_chunk = updates_per_chunk
        self.target_rate = target_rate
        self.reward_range = reward_range
        self.normalize_rewards = normalize_rewards
        self.action_penalty = action_penalty
        self.action_noise = action_noise
        self.random_action_ratio = random_action_ratio
        self.hidden_sizes = hidden_sizes
        self.observation_limit = observation_limit
        self.min_observation_std = min_observation_std
        self.normalized_limit = normalized_limit
        self.sees_achieved_goal = sees_achieved_goal
        self.align_quaternions = align_quaternions
        self.goal_as_turn = goal_as_turn
        self.point_cloud = point_cloud
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)
        require_no_memory(self, self.actor_settings, self.critic_settings)

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        earned = data.chunk_size * self.updates_per_step / data.spec.training_tasks
        return (self.updates_per_chunk or int(earned + 1e-9) or earned) / data.chunk_size

    def update_ratio(self) -> float:
        return self.updates_per_transition(self.data)

    @property
    def rows_per_update(self) -> int:
        return self.batch_size * self.spec.training_tasks

    def build(self, spec: EnvSpec) -> None:
        require_bounded_actions(spec, "DDPG")
        replaces_goal = bool(self.goal_as_turn or self.point_cloud)
        keeps_achieved_goal = self.sees_achieved_goal and not replaces_goal
        view = GoalView(spec, self.goal_as_turn, self.align_quaternions, keeps_achieved_goal)
        self.goal_inputs = GoalInputs(view)
        if self.point_cloud:
            self.goal_inputs = self.point_cloud.make_inputs(view, self.data.factory, may_finetune=True)
        if not (replaces_goal or self.align_quaternions):
            self.unread_groups = unread_groups(view.groups, self.actor_settings)
        limits = self.observation_limit, self.min_observation_std, self.normalized_limit
        self.normalizer = ClippedNormalizer(vector_size(view.groups), *limits)
        self.paid_range = RewardRange()
        self.actor = self.make_network(self.actor_settings, spec.action_size, 0)
        self.critic = self.make_network(self.critic_settings, 1, spec.action_size)
        self.target_actor = self.make_target(self.actor)
        self.target_critic = self.make_target(self.critic)

    def make_network(self, settings: NetworkSettings, outputs: int, action_size: int) -> nn.Module:
        groups = self.goal_inputs.groups
        if self.point_cloud:
            return FusedNetwork(groups, settings, outputs, self.hidden_sizes, action_size, self.point_cloud)
        return build_network(groups, settings, outputs, self.hidden_sizes, extra_size=action_size)

    def configure_optimizers(self) -> list[Adam]:
        self.actor_optimizer = Adam(self.actor.parameters(), self.learning_rate)
        self.critic_optimizer = Adam(self.critic.parameters(), self.critic_learning_rate)
        return [self.actor_optimizer, self.critic_optimizer]

    def greedy(self, observation: Tensor) -> Tensor:
        action: Tensor = self.actor(self.normalizer(self.network_inputs(observation))).tanh()
        return action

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

    def apply_sample_hooks(self, batch: TensorDict) -> TensorDict:
        batch = super().apply_sample_hooks(batch)
        self.paid_range.update(batch["reward"])  # relabelled steps may pay what no real one has
        return batch

    def learn(self, chunk: TensorDict) -> None:
        observations = upload(self.data.new_observations(self.generator), self.device)
        observations = self.data.with_prior(observations, self.generator)
        self.normalizer.update(self.goal_inputs.view(observations))
        self.actor_optimizer.set_learning_rate(self.learning_rate)
        self.critic_optimizer.set_learning_rate(self.critic_learning_rate)
        self.record({"learning_rate": self.learning_rate})
        has_updated = False
        for batch in self.batches():
            self.updater(**batch)
            has_updated = True
        if has_updated:
            move_target(self.target_actor, self.actor, self.target_rate)
            move_target(self.target_critic, self.critic, self.target_rate)

    def q_value(self, critic: nn.Module, features: Tensor, action: Tensor) -> Tensor:
        values: Tensor = critic(torch.cat([features, action], dim=-1))
        return values[:, 0]

    def q_target(self, reward: Tensor, next_q: Tensor, terminated: Tensor, gamma: Tensor | float) -> Tensor:
        """Return the critic's target. With `reward_range`, it is clipped to what the rewards can sum to."""
        normalized = self.paid_range if self.normalize_rewards else nn.Identity()
        target = td_target(normalized(reward), next_q, terminated, gamma)
        if not self.reward_range:
            return target
        low = normalized(self.paid_range.low.clamp(max=self.reward_range[0]))
        high = normalized(self.paid_range.high.clamp(min=self.reward_range[1]))
        return target.clamp(low / (1 - self.gamma), high / (1 - self.gamma))

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        return (q - target).square().mean()

    def actor_loss(self, features: Tensor) -> Tensor:
        action: Tensor = self.actor(features).tanh()
        return (
            self.action_penalty * action.square().mean() - self.q_value(self.critic, features, action).mean()
        )

    def update(
        self,
        observation: Tensor,
        action: Tensor,
        reward: Tensor,
        next_observation: Tensor,
        terminated: Tensor,
        discount: Tensor | None = None,
    ) -> dict[str, Tensor]:
        features = self.normalizer(observation)
        with torch.no_grad():
            next_features = self.normalizer(next_observation)
            next_q = self.q_value(self.target_critic, next_features, self.target_actor(next_features).tanh())
            target = self.q_target(reward, next_q, terminated, self.gamma if discount is None else discount)
        q = self.q_value(self.critic, features, action)
        critic_loss = self.critic_loss(q, target)
        actor_loss = self.actor_loss(features)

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
