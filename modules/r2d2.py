"""Recurrent Q-learning from replayed sequences (R2D2), with NGU's family of policies, its arms.

`B` envs while acting; `N` sequences of `T` steps while learning.
"""

import dataclasses
import math
from typing import Literal, cast

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import upload
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.seeds import seed_for
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.off_policy import SequenceDataModule
from rollforge.datamodules.protocols import Arrays, StepContext
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.core.hooks import PolicyCompanion
from rollforge.modules.core.off_policy import OffPolicyAlgorithm, move_target
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.losses import r2d2 as maths
from rollforge.modules.networks.builder import memory_shape
from rollforge.modules.networks.choices import allowed_outputs, masked
from rollforge.modules.networks.encoder import Encoder, pixel_normalizer, unread_groups
from rollforge.modules.networks.recurrent_q import RecurrentQNetwork
from rollforge.modules.networks.settings import NetworkSettings, one_network

_INPUTS = ("observation", "previous_action", "previous_reward", "previous_bonus")


class R2D2(OffPolicyAlgorithm):
    """For discrete actions. Arm j learns from reward + beta_j * bonus; curiosity callbacks give the bonus."""

    fixed_settings = (
        "arms",
        "conv_channels",
        "hidden_sizes",
        "lstm_size",
        "recurrent",
        "value_rescale",
        "standardize_pixels",
        "least_pixel_spread",
        "actor",
        "critic",
    )
    abilities = frozenset(["float images", "masks"])
    data_class = SequenceDataModule
    counters = (*OffPolicyAlgorithm.counters, "updates")
    weighs_bonus = True
    compiles_update = "gpu"  # the CPU's tracer cannot take an LSTM
    replayed_fields = (*OffPolicyAlgorithm.replayed_fields, "arm", "bonus")
    updates: Tensor
    betas: Tensor
    gammas: Tensor

    def __init__(
        self,
        learning_rate: float = 5e-4,
        batch_size: int = 64,
        updates_per_step: float = 0.0025,
        gamma: float = 0.997,
        n_step: int = 5,
        value_rescale: float | None = 1e-3,
        target_every: int = 1,
        target_rate: float = 0.001,
        max_grad_norm: float | None = 40.0,
        adam_eps: float = 1e-4,
        epsilon: float = 0.4,
        epsilon_spread: float = 8.0,
        final_epsilon: float | None = None,
        epsilon_steps: int = 100_000,
        eval_epsilon: float = 0.01,
        arms: int = 1,
        beta: float = 0.3,
        explorer_gamma: float = 0.99,
        relabel_ratio: float = 0.0,
        eval_arm: Literal["exploit", "explore"] = "exploit",
        conv_channels: tuple[int, ...] = (32, 64, 64),
        standardize_pixels: bool = False,
        hidden_sizes: tuple[int, ...] = (512,),
        lstm_size: int = 512,
        recurrent: bool = True,
        compile: bool | Literal["auto"] = "auto",
        actor: NetworkSettings | None = None,
        critic: NetworkSettings | None = None,
        least_pixel_spread: float = 16.0,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate.
            batch_size: Sequences in an update, on each rank.
            updates_per_step: Gradient steps per env step of one rank.
            gamma: Discount per env step, of the exploiting arm.
            n_step: Rewards in a target, before it bootstraps.
            value_rescale: The linear term of h, the square-root scale of Q-values. Null learns them raw.
            target_every: Updates between moves of the target network.
            target_rate: Polyak averaging's tau: how far it then moves. 1 copies.
            max_grad_norm: Limit on the gradient's norm. Null turns it off.
            adam_eps: Added to Adam's denominator.
            epsilon: The probability of a random action, in the first env and at the start.
            epsilon_spread: Env i of E takes epsilon to the power 1 + spread * i / (E - 1). 0 gives all one.
            final_epsilon: Lower epsilon linearly to this. Null keeps it constant.
            epsilon_steps: Env steps that this takes.
            eval_epsilon: The probability of a random action in evaluation.
            arms: Policies that the network learns, from exploiting to exploring. Each episode draws one.
            beta: Weight of the bonus for the last arm. The first has 0.
            explorer_gamma: The discount of the last arm.
            relabel_ratio: The share of replayed sequences that a random arm learns from, not their own.
            eval_arm: The arm that `eval_return` and `eval_success` follow. Both ends are logged.
            conv_channels: Widths of the convolutions, if observations are images. [] has none.
            standardize_pixels: Scale each pixel by its running statistics, and not by 255.
            hidden_sizes: Linear layers before the LSTM.
            lstm_size: Width of the LSTM, and of each duelling branch.
            recurrent: False clears the LSTM's state before every step.
            compile: Compile acting, curiosity included. `auto` does so on runs long enough to repay it.
            actor: The Q network's inputs, encoders, memory and body, where they are not the defaults.
            critic: The same network, under its other name.
            least_pixel_spread: The least standard deviation by which `standardize_pixels` divides. With a
                small one, a faint sprite stands out as much as a bright one.
        """
        super().__init__(batch_size, updates_per_step, compile, gamma, n_step)
        require_positive(learning_rate=learning_rate, value_rescale=value_rescale, arms=arms)
        require_positive(target_every=target_every, target_rate=target_rate, max_grad_norm=max_grad_norm)
        require_positive(adam_eps=adam_eps, epsilon_steps=epsilon_steps, lstm_size=lstm_size)
        require_positive(conv_channels=conv_channels, hidden_sizes=hidden_sizes)
        require_positive(least_pixel_spread=least_pixel_spread)
        require_non_negative(epsilon_spread=epsilon_spread, beta=beta)
        require_fraction(explorer_gamma=explorer_gamma, target_rate=target_rate)
        require_fraction(epsilon=epsilon, final_epsilon=final_epsilon or 0, eval_epsilon=eval_epsilon)
        require_fraction(relabel_ratio=relabel_ratio)
        self.learning_rate, self.max_grad_norm, self.adam_eps = learning_rate, max_grad_norm, adam_eps
        self.value_rescale, self.network_settings = value_rescale, one_network(actor, critic)
        self.target_every, self.target_rate = target_every, target_rate
        self.epsilon, self.epsilon_spread, self.eval_epsilon = epsilon, epsilon_spread, eval_epsilon
        self.final_epsilon, self.epsilon_steps = final_epsilon, epsilon_steps
        self.arms, self.relabel_ratio, self.eval_arm = arms, relabel_ratio, eval_arm
        self.conv_channels, self.hidden_sizes = conv_channels, hidden_sizes
        self.lstm_size, self.recurrent, self.standardize_pixels = lstm_size, recurrent, standardize_pixels
        self.least_pixel_spread = least_pixel_spread
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self.register_buffer("betas", torch.tensor(maths.arm_betas(arms, beta)), persistent=False)
        self.register_buffer(
            "gammas", torch.tensor(maths.arm_gammas(arms, gamma, explorer_gamma)), persistent=False
        )

    @property
    def data(self) -> SequenceDataModule:
        return cast(SequenceDataModule, super().data)

    def build(self, spec: EnvSpec) -> None:
        require(spec.discrete, "R2D2 needs discrete actions, but this env's are continuous: use SAC or PPO")
        self.replayed_fields = (*type(self).replayed_fields, *["next_action_mask"] * bool(spec.action_mask))
        self.pixels = pixel_normalizer(spec, self.standardize_pixels, self.least_pixel_spread)
        given = self.network_settings
        memory = given.memory if given.has_memory else "lstm"
        settings = dataclasses.replace(given, memory=memory, memory_size=given.memory_size or self.lstm_size)
        sizes = self.hidden_sizes if given.hidden_sizes is None else given.hidden_sizes
        encoder = Encoder(
            spec.groups, self.conv_channels, sizes, given.activation or "relu", True, self.pixels, given
        )
        recurrent = self.recurrent and given.memory != "none"
        self.network = RecurrentQNetwork(encoder, settings, spec.action_size, self.arms, recurrent)
        self.unread_groups = unread_groups(spec.groups, given)
        self.target_network = self.make_target(self.network, shared=[self.pixels] if self.pixels else [])

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(
            self.network.parameters(), self.learning_rate, self.max_grad_norm, self.adam_eps
        )
        return self.optimizer

    def epsilons(self, envs: int) -> Array:
        """Return this rank's part of the ladder, which spans the envs of all ranks."""
        base = self.epsilon
        if self.final_epsilon is not None:
            base += (self.final_epsilon - base) * min(1.0, self.data.env_steps / self.epsilon_steps)
        rungs = np.linspace(0, 1, envs * ranks.world_size())[ranks.rank() :: ranks.world_size()]
        return np.asarray(base ** (1 + self.epsilon_spread * rungs))

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return 1 / data.num_envs  # it is the steps of acting that compiling speeds up

    def explore(self, arm: Tensor, state: Tensor, **step: Tensor) -> dict[str, Tensor]:
        """Return each arm's best action and the next state, from one step's `_INPUTS`, [B]."""
        mask = step.pop("action_mask", None)
        q, state = self.network({name: value[:, None] for name, value in step.items()}, arm, state)
        return {"action": masked(q[:, 0], mask, self.spec).argmax(-1), "state": state}

    def make_deterministic(self) -> None:
        self.eval_epsilon = 0.0

    @torch.no_grad()
    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        first = inputs["is_first"]
        if "state" not in memory:
            memory["state"] = np.zeros((len(first), *memory_shape(self.network)), np.float32)
            memory["arm"], memory["clock"] = np.zeros((2, len(first)), np.int64)
        memory["clock"] += 1
        if explore:
            dice, epsilon = (
                torch.rand(3, len(first), generator=self.generator).numpy(),
                self.epsilons(len(first)),
            )
            memory["arm"] = np.where(first, (dice[2] * self.arms).astype(np.int64), memory["arm"])
        else:
            dice = np.random.default_rng(seed_for("eval epsilon", memory["clock"][0])).random((2, len(first)))
            epsilon = np.array(self.eval_epsilon)
            memory["arm"] = np.full(len(first), (self.arms - 1) * (self.eval_arm == "explore"))
        state = np.where(first[:, None, None], np.float32(0), memory["state"])
        none = np.zeros(len(first), np.float32)
        known = {
            "arm": memory["arm"],
            "state": state,
            "previous_action": np.full(len(first), -1),
            "previous_reward": none,
            "previous_bonus": none,
        } | inputs

        names = ("arm", "state", *_INPUTS, *self.mask_among(inputs))
        step = {name: upload(known[name], self.device) for name in names}
        best = self.explorer(**step) if explore else self.explore(**step)
        memory["state"], random = best["state"].cpu().numpy(), self._random_actions(dice[1], inputs)
        action = np.where(dice[0] < epsilon, random, best["action"].cpu().numpy())
        return {"env_action": action, "action": action, "state": state, "arm": memory["arm"]}

    def _random_actions(self, dice: Array, inputs: Arrays) -> Array:
        """From uniform numbers to uniform actions among those that are allowed."""
        if not self.spec.action_mask:
            return (dice * self.spec.action_size).astype(np.int64)
        counts = allowed_outputs(torch.from_numpy(inputs["action_mask"]), self.spec).numpy().cumsum(-1)
        return np.asarray((counts <= dice[:, None] * counts[:, -1:]).sum(-1))

    def exported_inputs(self) -> dict[str, tuple[int, ...]]:
        companions = [hook for hook in self.data.step_hooks if isinstance(hook, PolicyCompanion)]
        curious = any("bonus" in each.policy_inputs for each in companions)
        return dict.fromkeys(["reward", *["bonus"] * curious], ()) | {
            "state": (math.prod(memory_shape(self.network)) + 1,)
        }

    def exported_step(
        self, observation: Tensor, reward: Tensor, state: Tensor, bonus: Tensor | None = None, **mask: Tensor
    ) -> dict[str, Tensor]:
        bonus = torch.zeros_like(reward) if bonus is None else bonus
        action, state = self.greedy_step(observation, reward, bonus, state, **mask)
        return {"action": action, "next_state": state}

    def greedy_step(
        self, observation: Tensor, reward: Tensor, bonus: Tensor, state: Tensor, **mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the action and the next state: the memory's, and then the previous action plus 1."""
        previous = state[:, -1].long() - 1
        values = observation, previous, reward * (previous >= 0), bonus * (previous >= 0)
        arm = torch.full_like(previous, (self.arms - 1) * (self.eval_arm == "explore"))
        step = dict(zip(_INPUTS, values, strict=True)) | mask
        action, after = self.explore(
            arm, state[:, :-1].unflatten(1, memory_shape(self.network)), **step
        ).values()
        return action, torch.cat([after.flatten(1), action[:, None] + 1.0], dim=1)

    def on_env_step(self, context: StepContext) -> None:
        first, step = context.inputs["is_first"], context.transition
        context.inputs["previous_action"] = np.where(first, -1, step["action"])
        context.inputs["previous_reward"] = np.where(first, np.float32(0), step["reward"])

    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        if self.arms == 1:
            return super().evaluate(episodes, learned_reward)
        chosen = self.eval_arm
        scores: dict[str, float] = {}
        try:
            for self.eval_arm in ("exploit", "explore"):
                own = super().evaluate(episodes, learned_reward)
                scores |= {
                    f"{name}_{self.eval_arm}": own[name]
                    for name in ("eval_return", "eval_success")
                    if name in own
                }
                scores |= own if self.eval_arm == chosen else {}
        finally:
            self.eval_arm = chosen
        return scores

    def training_step(self, chunk: TensorDict) -> None:
        chunk.setdefault("bonus", torch.zeros_like(chunk["reward"]))  # without curiosity, there is none
        super().training_step(chunk)

    def learn(self, chunk: TensorDict) -> None:
        self.record({"learning_rate": self.learning_rate, "epsilon": self.epsilons(len(chunk)).mean()})
        if self.pixels:
            self.pixels.observe(chunk["observation"])
        done, due = int(self.updates), self.updates_due()
        for count in range(done + 1, done + due + 1):
            batch = self.shown_to_hooks(
                self.for_arms(self.data.sample(self.batch_size, count - 1, self.generator))
            )
            priority = torch.empty_like(batch["weight"])
            self.updater(priority=priority, **dict(batch.items()))
            self.data.replay.prioritize(batch["slot"], priority)
            if count % self.target_every == 0:
                move_target(self.target_network, self.network, self.target_rate)
        self.updates += due

    def for_arms(self, sequences: TensorDict) -> TensorDict:
        """Give each replayed sequence the one arm that learns from it, and the network's own inputs."""
        other = torch.full((len(sequences),), -1)
        relabelled = torch.rand(len(sequences), generator=self.generator) < self.relabel_ratio
        other[relabelled] = torch.randint(self.arms, (int(relabelled.sum()),), generator=self.generator)
        arm = sequences["arm"][:, self.data.burn_in]
        other = upload(other, arm.device)
        sequences["arm"] = torch.where(other < 0, arm, other)
        sequences["previous_action"].masked_fill_(sequences["is_first"], -1)
        return sequences.exclude("is_first", "previous_arm", "previous_terminated")

    def unroll(self, network: RecurrentQNetwork, batch: dict[str, Tensor]) -> Tensor:
        """Burn in from the stored state. Return Q of the learning steps and one more, [N, T + 1, actions]."""
        state, burn_in = batch["state"], self.data.burn_in
        if burn_in:
            with torch.no_grad():
                _, state = network.remember(
                    {name: batch[name][:, :burn_in] for name in _INPUTS}, batch["arm"], state
                )
            state = state.masked_fill(batch["opens_episode"][:, None, None], 0.0)
        return network.forward({name: batch[name][:, burn_in:] for name in _INPUTS}, batch["arm"], state)[0]

    def update(self, priority: Tensor, **batch: Tensor) -> dict[str, Tensor]:
        """Take a step, and write each sequence's new priority to `priority`."""
        action, reward, bonus, terminated, valid = (
            batch[name][:, self.data.burn_in : -1]
            for name in ("action", "reward", "bonus", "terminated", "valid")
        )
        beta, gamma, eps = self.betas[batch["arm"], None], self.gammas[batch["arm"], None], self.value_rescale
        q = self.unroll(self.network, batch)
        with torch.no_grad():
            mask = batch["next_action_mask"][:, self.data.burn_in : -1] if self.spec.action_mask else None
            best = masked(q[:, 1:], mask, self.spec).argmax(-1, keepdim=True)  # double Q-learning
            next_value = self.unroll(self.target_network, batch)[:, 1:].gather(-1, best)[..., 0]
            next_value = maths.unscale(next_value, eps) if eps else next_value
            target = maths.n_step_returns(
                reward + beta * bonus, next_value, terminated, valid, gamma, self.n_step
            )
            target = maths.rescale(target, eps) if eps else target
        taken = q[:, :-1].gather(-1, action[..., None])[..., 0]
        error = torch.where(valid, target - taken, 0.0)
        loss = (batch["weight"][:, None] * error.square()).sum() / valid.sum()
        priority.copy_(maths.sequence_priority(error.detach(), valid))
        return {
            "grad_norm": self.optimizer.minimize(loss),
            "loss/q": loss,
            "q_value": torch.where(valid, taken, 0.0).sum() / valid.sum(),
            "td_error": error.abs().sum() / valid.sum(),
        }
