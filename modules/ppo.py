"""Proximal policy optimisation (Schulman et al. 2017). `B` envs, `T` steps, `N = B * T` samples."""

import math
from typing import Any, ClassVar, Literal, cast

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.modules.toolkit import (
    ABILITIES,
    ActionBound,
    ActionScaler,
    Activation,
    Adam,
    Algorithm,
    Arrays,
    BestEpisodes,
    EnvSpec,
    HTerm,
    KLControl,
    NetworkSettings,
    ObservationNormalizer,
    Recurrence,
    ReturnScale,
    RolloutDataModule,
    Schedule,
    Tensors,
    actor_and_critic,
    approximate_kl,
    build_network,
    build_trunk,
    clipped_policy_loss,
    clipped_value_loss,
    distribution_for,
    eval_mode,
    explained_variance,
    generalized_advantage,
    init_orthogonal,
    log,
    masked,
    observation_normalizer,
    output_size,
    ranks,
    require,
    require_fraction,
    require_non_negative,
    require_positive,
    scheduled,
    standardize,
    unread_groups,
    upload,
    varies_with_mode,
)

_LARGEST_VALUE = 10.0


class PPO(Algorithm):
    """On-policy learning with a clipped probability ratio, for continuous, discrete or mixed actions."""

    fixed_settings = (
        "hidden_sizes",
        "shared_sizes",
        "conv_channels",
        "activation",
        "orthogonal_init",
        "initial_log_std",
        "action_bound",
        "normalize_observations",
        "normalize_values",
        "reward_scale",
        "actor",
        "critic",
    )
    abilities = ABILITIES
    shares_trunk = True
    initial_settings: ClassVar[dict[str, str | None]] = {
        "initial_log_std": "log_std",
        "orthogonal_init": None,
    }

    def __init__(
        self,
        *,
        learning_rate: float = 3e-4,
        learning_rate_schedule: Literal["constant", "linear", "cosine", "adaptive"] = "constant",
        epochs: int = 10,
        batch_size: int = 64,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        ratio_clip: float = 0.2,
        ratio_clip_schedule: Schedule = "constant",
        value_clip: float | None = None,
        value_weight: float = 0.5,
        entropy_weight: float = 0.0,
        max_grad_norm: float | None = 0.5,
        recompute_advantages: bool = True,
        normalize_advantages: Literal["minibatch", "rollout", "none"] = "minibatch",
        normalize_values: bool = True,
        normalize_observations: bool = True,
        hidden_sizes: tuple[int, ...] = (64, 64),
        shared_sizes: tuple[int, ...] = (),
        conv_channels: tuple[int, ...] = (32, 64, 64),
        activation: Activation = "tanh",
        orthogonal_init: bool = True,
        initial_log_std: float = -0.5,
        action_bound: ActionBound = "clip",
        reward_scale: float = 1.0,
        h_term: HTerm | None = None,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        sequence_steps: int = 16,
        target_kl: float | None = None,
        desired_kl: float = 0.01,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            learning_rate_schedule: How the rate falls to 0 over `run.total_steps`. `adaptive` raises and
                lowers it to hold the KL divergence near `desired_kl`.
            epochs: Passes over each rollout.
            batch_size: Transitions in a minibatch, on each rank. Each epoch skips a random remainder.
            gamma: Discount per env step.
            gae_lambda: GAE's trade between bias (0) and variance (1).
            ratio_clip: How far from 1 the probability ratio earns anything.
            ratio_clip_schedule: How `ratio_clip` falls to 0 over `run.total_steps`.
            value_clip: The same limit for the critic's output. Null turns it off.
            value_weight: Weight of the critic's loss, which is half its squared error.
            entropy_weight: Weight of the entropy bonus.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            recompute_advantages: Use the current critic in every epoch, not only in the first.
            normalize_advantages: The samples over which advantages are standardised.
            normalize_values: Have the critic predict returns in units of their standard deviation.
            normalize_observations: Standardise observations with running statistics. Images never are.
            hidden_sizes: Hidden layers of the actor, and of the critic.
            shared_sizes: Layers of a trunk that comes before both.
            conv_channels: Widths of the convolutions that begin the trunk, if observations are images.
            activation: Follows every hidden layer.
            orthogonal_init: Orthogonal weights, and an actor that starts near 0. Else PyTorch's default.
            initial_log_std: Log of the first exploration noise, where the action's range is -1 to 1.
            action_bound: How a raw action is kept within the env's bounds.
            reward_scale: Multiplies the rewards that are learned from. Logged returns stay raw.
            h_term: Settings of the H-term. Null has none.
            compile: Compile the gradient step. `auto` does so on runs long enough to repay it.
            actor: The actor's inputs, encoders, memory and body, where they are not the defaults.
            critic: The same for the critic.
            sequence_steps: With a memory, a minibatch is made of sequences of this many consecutive steps.
            target_kl: Stop learning from a rollout once a minibatch's KL divergence is 1.5 times this.
            desired_kl: What the `adaptive` learning rate aims at.
        """
        super().__init__(compile)
        require_positive(learning_rate=learning_rate, epochs=epochs, batch_size=batch_size)
        require_positive(ratio_clip=ratio_clip, value_clip=value_clip, max_grad_norm=max_grad_norm)
        require_positive(hidden_sizes=hidden_sizes, shared_sizes=shared_sizes, conv_channels=conv_channels)
        require_positive(reward_scale=reward_scale, sequence_steps=sequence_steps)
        require_positive(target_kl=target_kl, desired_kl=desired_kl)
        require_non_negative(value_weight=value_weight, entropy_weight=entropy_weight)
        require_fraction(gamma=gamma, gae_lambda=gae_lambda)
        require(math.isfinite(initial_log_std), f"initial_log_std must be finite, but is {initial_log_std}")
        require(
            batch_size > 1 or normalize_advantages == "none",
            "batch_size must be at least 2 to normalise advantages",
        )
        self.learning_rate, adapts = learning_rate, learning_rate_schedule == "adaptive"
        self.learning_rate_schedule = cast(Schedule, "constant" if adapts else learning_rate_schedule)
        self.kl_control = KLControl(target_kl, desired_kl if adapts else None, learning_rate)
        self.epochs, self.batch_size, self.max_grad_norm = epochs, batch_size, max_grad_norm
        self.gamma, self.gae_lambda, self.reward_scale = gamma, gae_lambda, reward_scale
        self.ratio_clip, self.ratio_clip_schedule = ratio_clip, ratio_clip_schedule
        self.value_clip, self.value_weight, self.entropy_weight = value_clip, value_weight, entropy_weight
        self.recompute_advantages, self.normalize_advantages = recompute_advantages, normalize_advantages
        self.normalize_values, self.normalize_observations = normalize_values, normalize_observations
        self.hidden_sizes, self.shared_sizes, self.conv_channels = hidden_sizes, shared_sizes, conv_channels
        self.activation, self.orthogonal_init = activation, orthogonal_init
        self.initial_log_std, self.action_bound = initial_log_std, action_bound
        self.actor_settings, self.critic_settings = actor_and_critic(actor, critic)
        remembers = self.actor_settings.has_memory or self.critic_settings.has_memory
        self.sequence_steps = sequence_steps if remembers else 1
        self.h_term = h_term
        if h_term:
            h_term.check(batch_size, remembers)

    def check(self, data: RolloutDataModule) -> None:
        require(
            self.batch_size <= data.chunk_size,
            f"model.batch_size is {self.batch_size}, but a rollout has only {data.chunk_size} transitions "
            f"(data.num_envs {data.num_envs} x data.chunk_steps {data.chunk_steps})",
        )
        require(
            self.batch_size % self.sequence_steps == data.chunk_steps % self.sequence_steps == 0,
            f"model.sequence_steps is {self.sequence_steps}, and must divide both model.batch_size "
            f"({self.batch_size}) and data.chunk_steps ({data.chunk_steps})",
        )
        self.require_budget_for(self.learning_rate_schedule, self.ratio_clip_schedule)

    def build(self, spec: EnvSpec) -> None:
        self.normalizer = observation_normalizer(spec.groups, self.normalize_observations)
        self.returns = ReturnScale(self.gamma, _LARGEST_VALUE)
        self.unread_groups = unread_groups(spec.groups, self.actor_settings)
        settings = (self.actor_settings, self.critic_settings)
        self.trunk, groups, networks = build_trunk(
            spec.groups, settings, self.shares_trunk, self.conv_channels, self.shared_sizes, self.activation
        )
        self.actor, self.critic = (
            build_network(
                groups, own, size, self.hidden_sizes, self.activation, conv_channels=self.conv_channels
            )
            for own, size in zip(networks, (output_size(spec), 1), strict=True)
        )
        self._actor_state = Recurrence("state", self.actor)
        self._critic_state = Recurrence("critic_state", self.critic)
        self.distribution = distribution_for(spec, self.initial_log_std)
        self.to_env = ActionScaler(spec, self.action_bound)
        if self.orthogonal_init:
            self.trunk.init_orthogonal()
            init_orthogonal(self.actor, output_gain=0.01 * math.sqrt(2))
            init_orthogonal(self.critic)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if varies_with_mode(self.trunk, self.actor):
            log.info(
                "The actor has Dropout or BatchNorm, which are in eval mode while it acts. That alone moves "
                "PPO's probability ratio away from 1, so watch clip_fraction. LayerNorm has no such effect."
            )
        if self.h_term:
            self.store = BestEpisodes(self.h_term, self.data.max_episode_steps, self.data.device)

    def configure_optimizers(self) -> list[Adam]:
        self.adams = [Adam(self.parameters(), self.learning_rate, self.max_grad_norm)]
        return self.adams

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return self.epochs / self.batch_size

    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        if not (self._actor_state.size or self._critic_state.size):
            return super().act(inputs, memory, explore)
        states = self._actor_state.initial_state(memory, inputs["is_first"])
        states |= self._critic_state.initial_state(memory, inputs["is_first"]) if explore else {}
        seen = {"observation": inputs["observation"]} | self.mask_among(inputs)
        given = {name: upload(x, self.device) for name, x in (states | seen).items()}
        with torch.no_grad():
            noise = {"noise": self.exploration_noise(len(inputs["is_first"]))} if explore else {}
            results = self.explorer(**given, **noise) if explore else self.exported_step(**given)
        row = {name: values.numpy(force=True) for name, values in results.items()}
        memory |= {f"next_{name}": row[f"next_{name}"] for name in states}
        return row | states | {"env_action": self.to_env(row["action"])}

    def act_on_device(self, inputs: Tensors, memory: Tensors) -> Tensors:
        observation, first = inputs["observation"], inputs["is_first"]
        states = self._actor_state.initial_state_on_device(memory, first)
        states |= self._critic_state.initial_state_on_device(memory, first)
        mask = self.mask_among(inputs)
        row = self.explorer(
            **states, **mask, observation=observation, noise=self.exploration_noise(len(first))
        )
        memory |= {f"next_{name}": row[f"next_{name}"] for name in states}
        return row | states | {"env_action": self.to_env.of_tensor(row["action"])}

    def greedy(self, observation: Tensor, action_mask: Tensor | None = None) -> Tensor:
        output = self.actor(self.trunk(self.normalizer(observation)))
        return self.distribution.mode(masked(output, action_mask, self.spec))

    def exported_inputs(self) -> dict[str, tuple[int, ...]]:
        return {"state": (self._actor_state.size,)} if self._actor_state.size else {}

    def exported_step(
        self, observation: Tensor, state: Tensor | None = None, **mask: Tensor
    ) -> dict[str, Tensor]:
        if state is None:
            return {"action": self.greedy(observation, **mask)}
        output, after = self._actor_state.step(self.actor, self.trunk(self.normalizer(observation)), state)
        return {"action": self.distribution.mode(masked(output, mask.get("action_mask"), self.spec)), **after}

    def explore(
        self,
        observation: Tensor,
        noise: Tensor,
        state: Tensor | None = None,
        critic_state: Tensor | None = None,
        action_mask: Tensor | None = None,
    ) -> dict[str, Tensor]:
        features = self.trunk(self.normalizer(observation))
        output, after = self._actor_state.step(self.actor, features, state)
        if critic_state is not None:
            after |= self._critic_state.step(self.critic, features, critic_state)[1]
        action, log_prob = self.distribution.sample(masked(output, action_mask, self.spec), noise)
        return {"action": action, "log_prob": log_prob, **after}

    def exploration_noise(self, envs: int) -> Tensor:
        return self.distribution.noise((envs, output_size(self.spec)), self.generator, self.device)

    def learn(self, chunk: TensorDict) -> None:
        learning_rate = scheduled(self.learning_rate, self.learning_rate_schedule, self.progress)
        self.record({"learning_rate": self.kl_control.begin(self.adams, learning_rate)})
        if self.h_term:
            self.store.add(chunk)
            self.record({"h_term/stored_steps": self.store.steps})
        if self.normalize_values:
            self.returns.observe(self.reward_scale * chunk["reward"], chunk["is_first"])
        ratio_clip = scheduled(self.ratio_clip, self.ratio_clip_schedule, self.progress)
        clip = torch.full((), ratio_clip, device=self.device)
        observation = self.normalizer(chunk["observation"])
        next_observation = self.normalizer(chunk["next_observation"])
        names = [name for name in ("action", "action_mask", "state", "critic_state") if name in chunk]
        samples = {name: chunk[name].flatten(0, 1) for name in (*names, "is_first")}
        samples |= {"observation": observation.flatten(0, 1), "old_log_prob": chunk["log_prob"].flatten()}
        for epoch in range(self.epochs):
            if epoch == 0 or self.recompute_advantages:
                with eval_mode(self):
                    samples |= self.targets(chunk, observation, next_observation)
            for rows in self.minibatches(chunk.numel(), epoch):
                self.train_on(rows, clip, samples)
                if self.kl_control.has_stopped:
                    break
            if self.kl_control.has_stopped:
                break
        if isinstance(self.normalizer, ObservationNormalizer):
            self.normalizer.update(chunk["observation"])  # last, so that learning saw what acting saw

    def minibatches(self, count: int, epoch: int) -> list[Tensor]:
        """Return the rows of each minibatch. They come in whole sequences, if there is a memory."""
        steps = self.sequence_steps
        drawn = self.draw_sequences(count // steps, self.batch_size // steps, epoch)
        return list((steps * drawn[..., None] + torch.arange(steps, device=self.device)).flatten(1))

    def draw_sequences(self, count: int, size: int, epoch: int) -> Tensor:
        """Return an epoch's choice among `count` sequences, [minibatches, size]."""
        return torch.randperm(count, **self.draw())[: count - count % size].view(-1, size)

    def train_on(self, rows: Tensor, ratio_clip: Tensor, samples: dict[str, Tensor]) -> None:
        windows = self.store.minibatch(self.batch_size) if self.h_term else {}
        self.updater(rows=rows, ratio_clip=ratio_clip, **samples, **windows)

    @torch.no_grad()
    def targets(self, chunk: TensorDict, observation: Tensor, next_observation: Tensor) -> dict[str, Tensor]:
        """Return the advantages and the critic's targets, [N], from normalised observations."""

        def values(seen: Tensor, state: Tensor | None) -> Tensor:
            return self._critic_state.step(self.critic, self.trunk(seen), state)[0][..., 0]

        value = values(observation, chunk.get("critic_state", None))
        after = chunk.get("next_critic_state", None)
        if value.is_cpu:
            next_value = value.roll(-1, dims=1)
            unseen = chunk["terminated"] | chunk["truncated"]
            unseen[:, -1] = True  # every other next observation is the following step's
            next_value[unseen] = values(next_observation[unseen], None if after is None else after[unseen])
        else:  # choosing rows would make the host wait for their number
            next_value = values(next_observation, after)
        reward = self.reward_scale * chunk["reward"] / self.returns.scale
        advantage, returns = self.advantages(
            reward, value, next_value, chunk["terminated"], chunk["truncated"]
        )
        if self.normalize_advantages == "rollout":
            advantage = standardize(advantage)
        self.record({"explained_variance": explained_variance(value, returns)})
        return {
            "advantage": advantage.flatten(),
            "old_value": value.flatten(),
            "value_target": returns.flatten(),
        }

    def advantages(
        self, reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the advantages, and the returns that the critic learns. All tensors are [B, T]."""
        steps = (reward, value, next_value, terminated, truncated)
        advantage = generalized_advantage(*steps, self.gamma, self.gae_lambda)
        return advantage, value + advantage

    def update(self, rows: Tensor, ratio_clip: Tensor, **tensors: Tensor) -> dict[str, Tensor]:
        """Learn from `rows` of the rollout, and from the H-term's windows if there are any."""
        windows = {name: tensors.pop(name) for name in list(tensors) if name.startswith("window_")}
        batch = {name: values[rows] for name, values in tensors.items()}
        features = self.trunk(batch["observation"])
        metrics: dict[str, Tensor] = {}
        critic_loss = self.critic_loss(self.values(features, batch), batch, metrics)
        output = self._actor_state.unroll(self.actor, features, batch, self.sequence_steps)
        output = masked(output, batch.get("action_mask"), self.spec)
        actor_loss = self.actor_loss(output, batch, ratio_clip, metrics)
        if windows:
            actor_loss = actor_loss + self.h_loss(metrics, **windows)
        self.kl_control.observe(metrics["kl"], self.adams)
        return metrics | self.minimize(actor_loss, critic_loss)

    def values(self, features: Tensor, batch: dict[str, Tensor]) -> Tensor:
        return self._critic_state.unroll(self.critic, features, batch, self.sequence_steps)[:, 0]

    def minimize(self, actor_loss: Tensor, critic_loss: Tensor) -> dict[str, Tensor]:
        return {"grad_norm": self.adams[0].minimize(actor_loss + critic_loss, self.kl_control.gate)}

    def critic_loss(self, value: Tensor, batch: dict[str, Tensor], metrics: dict[str, Tensor]) -> Tensor:
        """Return the critic's weighted loss on a minibatch, and add what should be logged to `metrics`."""
        losses = clipped_value_loss(value, batch["old_value"], batch["value_target"], self.value_clip)
        metrics["loss/value"] = losses.mean()
        return self.value_weight * metrics["loss/value"]

    def actor_loss(
        self, output: Tensor, batch: dict[str, Tensor], ratio_clip: Tensor, metrics: dict[str, Tensor]
    ) -> Tensor:
        """Return the loss for the actor's `output`, and add what should be logged to `metrics`."""
        log_ratio = self.distribution.log_prob(output, batch["action"]) - batch["old_log_prob"]
        ratio = log_ratio.exp()
        advantage = batch["advantage"]
        if self.normalize_advantages == "minibatch":
            advantage = standardize(advantage)
        metrics["loss/policy"] = clipped_policy_loss(ratio, advantage, ratio_clip).mean()
        metrics["entropy"] = self.distribution.entropy(output)
        metrics["kl"] = approximate_kl(log_ratio).mean()
        metrics["clip_fraction"] = ((ratio - 1).abs() > ratio_clip).float().mean()
        return metrics["loss/policy"] - self.entropy_weight * metrics["entropy"]

    def h_loss(
        self,
        metrics: dict[str, Tensor],
        window_observation: Tensor,
        window_action: Tensor,
        window_merit: Tensor,
        window_action_mask: Tensor | None = None,
    ) -> Tensor:
        assert self.h_term is not None
        output = self.actor(self.trunk(self.normalizer(window_observation)))
        log_prob = self.distribution.log_prob(masked(output, window_action_mask, self.spec), window_action)
        metrics["loss/h_term"], metrics["h_term/unclamped"] = self.h_term.loss(
            log_prob, window_merit, self.gamma
        )
        return metrics["loss/h_term"]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self.kl_control.desired:
            checkpoint["adaptive_rate"] = self.kl_control.saved()
        if self.h_term:
            checkpoint["h_term"] = ranks.gather(self.store.state_dict())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.kl_control.restore(checkpoint.get("adaptive_rate", {}))
        if self.h_term and (state := ranks.own_share(checkpoint.get("h_term", []))):
            self.store.load_state_dict(state)

    def forget_experience(self) -> None:
        if self.h_term:
            self.store.clear()
