"""What algorithms that learn from a replay share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, cast

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common.devices import CPU, batch_on
from rollforge.common.errors import RollforgeError, require, require_fraction, require_positive
from rollforge.common.io.stored_file import header
from rollforge.datamodules.buffers.samplers import PrioritizedSampler
from rollforge.datamodules.off_policy import ReplayDataModule
from rollforge.datamodules.protocols import TRANSITION, Sequences, Tensors, TransitionReplay
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.factories.base import EnvFactory
from rollforge.envs.spaces.groups import Group
from rollforge.modules.core.hooks import RewardHook, SampleHook, reward_fields
from rollforge.modules.core.rewards import ReplayRewardPipeline
from rollforge.modules.core.stages import Stage
from rollforge.modules.core.targets import WithTargets
from rollforge.modules.losses.returns import fold_window
from rollforge.modules.networks.goals import GoalInputs, GoalView
from rollforge.modules.networks.return_scale import ReturnScale

_BATCHES_PER_DRAW, _ROWS_PER_DRAW, _ENTRIES_PER_DRAW = 64, 65_536, 2**23
_OBSERVED = ("observation", "next_observation")


def require_bounded_actions(spec: EnvSpec, name: str) -> None:
    require(
        not spec.discrete, f"{name} needs continuous actions, but this env's are discrete: use PPO or DQN"
    )
    require(
        spec.bounded.all(),
        f"{name} needs finite action bounds, but this env's are {spec.action_low} to {spec.action_high}: "
        "give its action_space the range that makes sense, or use PPO",
    )


class PretrainedInputs(Protocol):
    """The settings of an input transform whose encoder is trained before the run."""

    def make_inputs(self, view: GoalView, envs: EnvFactory) -> GoalInputs: ...

    def stage(self, algorithm: nn.Module) -> Stage: ...


class OffPolicyAlgorithm(WithTargets):
    """Turns env steps into replay batches, at any ratio. A subclass's `learn` loops over `batches()`."""

    replayed_fields: tuple[str, ...] = TRANSITION
    """What the replay keeps of each step. Entries that `explore` or a callback adds may be named too."""
    priority_exponent: float = 0.0
    """Above 0, transitions are replayed in proportion to their priorities to this power."""
    importance_exponent: float = 0.4
    """How far a batch's `weight` undoes those priorities at the start. It rises to 1 over the budget."""
    sequences: Sequences | None = None
    """If it is set, the replay draws such sequences, and each step needs a `state`."""
    uniform_warmup: bool = False
    """Whether continuous actions are uniformly random during `data.warmup_steps`."""
    data_class: ClassVar[type[ReplayDataModule]] = ReplayDataModule
    counters: ClassVar[tuple[str, ...]] = ("update_credit",)
    update_credit: Tensor
    """The fraction of an update that has been earned and not yet made."""
    point_cloud: PretrainedInputs | None = None
    """If a subclass sets it, `use_goal_inputs` adds its features."""
    reward_pipeline: ReplayRewardPipeline

    def __init__(
        self,
        *,
        batch_size: int = 256,
        updates_per_step: float = 1.0,
        compile: bool | Literal["auto"] = "auto",
        gamma: float = 0.99,
        n_step: int = 1,
    ) -> None:
        """
        Args:
            batch_size: Transitions in an update, on each rank.
            updates_per_step: Gradient steps per env step of one rank. It may be a fraction.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
            gamma: Discount per env step.
            n_step: Rewards in a target, before it bootstraps. An episode's end cuts the sum short.
        """
        super().__init__(compile)
        require_positive(batch_size=batch_size, updates_per_step=updates_per_step, n_step=n_step)
        require_fraction(gamma=gamma)
        self.gamma = gamma
        self.n_step = n_step
        self.batch_size = batch_size
        self.updates_per_step = updates_per_step
        self.register_buffer("update_credit", torch.zeros((), dtype=torch.float64))
        self.goal_inputs: GoalInputs | None = None
        self.reward_pipeline = ReplayRewardPipeline()

    def use_goal_inputs(self, spec: EnvSpec, goal_as_turn: bool) -> Sequence[Group]:
        """Return the groups that `network_inputs` and `batches` then give. Call it in `build`."""
        if not (goal_as_turn or self.point_cloud):
            return spec.groups
        view = GoalView(spec, relative_rotation=goal_as_turn)
        settings = self.point_cloud
        self.goal_inputs = settings.make_inputs(view, self.data.factory) if settings else GoalInputs(view)
        return self.goal_inputs.groups

    def network_inputs(self, observation: Tensor, in_blocks: bool = False) -> Tensor:
        """Return what the networks read of observations. `in_blocks` bounds the memory of many rows."""
        return self.goal_inputs.forward(observation, in_blocks) if self.goal_inputs else observation

    def earlier_stages(self) -> list[Stage]:
        return [self.point_cloud.stage(self)] if self.point_cloud else []

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.goal_inputs and self.compiles and self.data.device == CPU:
            self.goal_inputs.compile_for_updates()

    @property
    def data(self) -> ReplayDataModule:
        return cast(ReplayDataModule, super().data)

    def check(self, data: RolloutDataModule) -> None:
        wanted = self.data_class
        if not (isinstance(data, wanted) and data.yields == wanted.yields):
            raise RollforgeError(
                f"{type(self).__name__} learns from a replay of {wanted.yields}: "
                f"set data.class_path to rollforge.{wanted.__name__}"
            )

    def attach(self, data: RolloutDataModule, training: bool = True) -> None:
        super().attach(data, training)
        self.data.prepare_replay(self)
        if training:
            self.data.read_prior(self.to_env.to_raw)

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        super().check_callbacks(callbacks)
        for callback in callbacks:
            if isinstance(callback, RewardHook):
                self.data.require_recorded(reward_fields(callback))

    def read_again(self, checkpoint: dict[str, Any], folder: Path | None) -> None:
        """See `datamodules.dataset.ReadsAgain`."""
        self.data.require_same_prior(checkpoint)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        header(checkpoint)["reward_pipeline"] = self.reward_pipeline.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.reward_pipeline.load_state_dict(header(checkpoint)["reward_pipeline"])
        self.data.fields[:] = [*self.replayed_fields, *self.reward_pipeline.further_fields]

    def step_noise(self, envs: int, memory: dict[str, Any], explore: bool) -> Tensors:
        if not (explore and self.uniform_warmup and self.data.warming_up):
            return super().step_noise(envs, memory, explore)
        noise = {"uniform_action": 2 * torch.rand(envs, self.spec.action_size, **self.draw()) - 1}
        if set(self.replayed_fields) - set(TRANSITION):  # the policy gives those fields
            noise |= super().step_noise(envs, memory, explore)
        return noise

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        if "uniform_action" not in noise:
            return super().policy_step(inputs, state, noise)
        noise = dict(noise)
        action = noise.pop("uniform_action")
        outputs, state = super().policy_step(inputs, state, noise) if noise else ({}, state)
        return outputs | {"action": action}, state

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return self.updates_per_step

    def update_ratio(self) -> float:
        """Return the gradient steps that an env step earns now."""
        return self.updates_per_step

    def updates_due(self) -> int:
        """Return the updates that the latest chunk has earned. Call it once per iteration."""
        earned = self.update_credit.item() + self.update_ratio() * self.data.steps_to_learn_from
        count = int(earned + 1e-9)
        self.update_credit.fill_(earned - count)
        return count

    @property
    def rows_per_update(self) -> int:
        return self.batch_size

    def batches(self) -> Iterator[dict[str, Tensor]]:
        """Yield a batch of transitions for each update that is due.

        With `n_step` above 1, a transition spans up to that many steps. Its `reward` is their discounted sum,
        and a further entry, `discount`, is what the value of its `next_observation` must be multiplied by.
        A batch that was drawn by priority has each transition's importance `weight`, and `priority`, into
        which the update writes the new priorities.
        """
        count, rows = self.updates_due(), self.rows_per_update
        most_rows = min(_ROWS_PER_DRAW, _ENTRIES_PER_DRAW // (self.n_step * self.spec.observation_size))
        at_once = max(1, min(_BATCHES_PER_DRAW, most_rows // rows))
        replay = self.data.replay
        prioritized = replay if self.priority_exponent and isinstance(replay, PrioritizedSampler) else None
        if prioritized is not None:
            prioritized.importance_exponent = 1 - (1 - self.importance_exponent) * (1 - self.progress)
        for done in range(0, count, at_once):
            shape = (min(at_once, count - done), rows)
            fields = self._transitions(shape)
            if prioritized is not None:
                slots, fields["priority"] = fields.pop("slot"), torch.ones_like(fields["weight"])
            for index in range(shape[0]):
                batch = {name: values[index] for name, values in fields.items()}
                if self.goal_inputs:
                    observed = {name: batch[name] for name in _OBSERVED if name in batch}
                    batch |= self.goal_inputs.for_update(observed, self.draw())
                yield batch
            if prioritized is not None:
                live = self._live_rows(rows)
                prioritized.prioritize(slots[:, :live], fields["priority"][:, :live])

    def scaled_batches(self, chunk: TensorDict, scale: ReturnScale | None) -> Iterator[dict[str, Tensor]]:
        """Yield `batches()`, and keep `scale` up with the chunk's rewards and with the replayed ones."""
        if scale is None:
            yield from self.batches()
            return
        scale.observe(chunk["reward"], chunk["is_first"])
        rewards = []
        for batch in self.batches():
            rewards.append(batch["reward"])
            yield batch
        if rewards:
            scale.allow_for(torch.stack(rewards) / self.n_step)

    def _live_rows(self, rows: int) -> int:
        """Return how many of a batch's rows come from the replay. The others come from the prior data."""
        return rows - rows // 2 if self.data.recording else rows

    def _transitions(self, shape: tuple[int, int]) -> dict[str, Tensor]:
        updates, rows = shape
        steps = self._draw_from(self.data.replay, (updates, self._live_rows(rows)))
        if self._live_rows(rows) < rows:
            recorded = self._draw_from(self.data.prior_replay, (updates, rows - self._live_rows(rows)))
            if "weight" in steps:  # the recorded rows are drawn uniformly, and weigh as much as the others
                recorded["weight"] = steps["weight"].mean(1, keepdim=True).expand(recorded.shape)
                recorded["slot"] = torch.zeros_like(steps["slot"][:, : recorded.shape[1]])
            steps = TensorDict(
                {name: torch.cat([x, recorded[name]], 1) for name, x in steps.items()}, [len(steps), rows]
            )
        steps = self.apply_sample_hooks(steps)
        if self.n_step == 1:
            return dict(steps.items())
        return self._folded(steps.unflatten(0, (self.n_step, updates)))

    def _folded(self, windows: TensorDict) -> dict[str, Tensor]:
        """Return n-step transitions. A window ends early where a callback has ended or replaced a step."""
        if self.hooks(SampleHook):
            joined = (windows["next_observation"][:-1] == windows["observation"][1:]).all(-1)
            windows["continues"][:-1] &= joined & ~windows["terminated"][:-1]
        return fold_window(dict(windows.items()), self.gamma)

    def _draw_from(self, replay: TransitionReplay, shape: tuple[int, int]) -> TensorDict:
        """Return the steps of some batches on the device, [n_step * updates, rows]."""
        if self.n_step == 1:
            return batch_on(replay.sample(shape, self.generator), self.device)
        return batch_on(replay.sample_windows(shape, self.n_step, self.generator).flatten(0, 1), self.device)

    def with_current_rewards(self, steps: TensorDict) -> TensorDict:
        """Return replayed steps on the device, with the reward that the pipeline gives them today."""
        return self.reward_pipeline.recompute(self, batch_on(steps, self.device))

    def apply_sample_hooks(self, batch: TensorDict) -> TensorDict:
        """Return a replayed batch with today's rewards, as the `on_sample` callbacks have changed it."""
        batch = self.with_current_rewards(batch)
        for hook in self.hooks(SampleHook):
            hook.on_sample(self, batch)
        return batch
