"""A memory for off-policy algorithms that are written for single transitions.

`B` envs while acting; `N` sequences of `T` steps while learning.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.devices import upload
from rollforge.common.errors import require
from rollforge.datamodules.buffers.samplers import SequenceSampler
from rollforge.datamodules.protocols import Sequences, Tensors
from rollforge.envs.spaces.groups import Group
from rollforge.modules.compile.step import Update, Updater
from rollforge.modules.core.hooks import WorldModel
from rollforge.modules.core.off_policy import OffPolicyAlgorithm
from rollforge.modules.core.policy import Shapes
from rollforge.modules.networks.builder import Network, memory_shape, unroll
from rollforge.modules.networks.encoder import CONV_CHANNELS, Encoder, chosen_groups
from rollforge.modules.networks.settings import NetworkSettings

MEMORY_GROUPS = {"actor": "the actor's memory", "critic": "the critic's memory"}


class HistoryAlgorithm(OffPolicyAlgorithm):
    """Appends to each observation what recurrent layers make of the episode's observations and actions.

    So `explore`, `greedy` and `update` stay as they are without a memory. A batch's transitions are then
    drawn from replayed sequences, over which the layers run inside the update. The actor's layer starts from
    the hidden state that was stored while acting, and the critic's from 0.
    """

    normalizer: nn.Module
    """It must leave the `MEMORY_GROUPS` unscaled."""
    sequence_steps: int = 16

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.memories = nn.ModuleDict()

    def use_memories(
        self, groups: Sequence[Group], **networks: NetworkSettings
    ) -> tuple[Sequence[Group], list[NetworkSettings]]:
        """Make the memories of `actor` and `critic`. Return the groups and settings to build those with."""
        for name, settings in networks.items():
            if settings.has_memory:
                encoder = Encoder(groups, CONV_CHANNELS, settings=settings)
                bare = dataclasses.replace(settings, body=None)
                self.memories[name] = Network(encoder, bare, extra_size=self.spec.action_size)
        if not self.memories:
            return groups, list(networks.values())
        require(not self.goal_inputs, "a memory cannot be combined with goal_as_turn or point_cloud")
        require(not self.data.relabels_rewards, "hindsight replays no sequences, so it allows no memory")
        self.sequences = Sequences(self.sequence_steps // 2, self.sequence_steps, self.sequence_steps)
        added = {name: Group(MEMORY_GROUPS[name], memory_shape(x)[-1:]) for name, x in self.memories.items()}
        readers = []
        for name, settings in networks.items():
            inputs = [group.name for group in chosen_groups(groups, settings)]
            if name in added:
                inputs.append(added[name].name)
            readers.append(dataclasses.replace(settings, inputs=inputs, memory=None))
        return [*groups, *added.values()], readers

    def memory_parameters(self, name: str) -> list[nn.Parameter]:
        return list(self.memories[name].parameters()) if name in self.memories else []

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        require(
            not (self.memories and any(isinstance(each, WorldModel) for each in callbacks)),
            "a world model predicts from one observation, so it cannot be combined with a memory",
        )
        super().check_callbacks(callbacks)

    @property
    def _hidden_size(self) -> int:
        return math.prod(memory_shape(self.memories["actor"])) if "actor" in self.memories else 0

    def state_shapes(self, explore: bool) -> Shapes:
        """The state is the actor's hidden state, and then the previous action. Replayed sequences need it."""
        is_needed = bool(self.memories) if explore else "actor" in self.memories
        return {"state": (self._hidden_size + self.spec.action_size,)} if is_needed else {}

    def with_memory(self, observation: Tensor, state: Tensors) -> tuple[Tensor, Tensor]:
        """Return the observations with the actor's memory, and the next hidden state. The critic's is 0."""
        parts = [observation.float()]
        hidden = parts[0][:, :0]  # empty, unless the actor has a memory
        for name, memory in self.memories.items():
            if name == "actor":
                hidden, action = state["state"].split([self._hidden_size, self.spec.action_size], dim=1)
                inputs = torch.cat([self.normalizer(observation), action], dim=-1)
                outputs, hidden = unroll(memory, inputs[:, None], hidden.unflatten(1, memory_shape(memory)))
                parts.append(outputs[:, 0])
            else:
                parts.append(parts[0].new_zeros(observation.shape[0], memory_shape(memory)[-1]))
        return torch.cat(parts, dim=-1), hidden.flatten(1)

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        if not self.memories:
            return super().policy_step(inputs, state, noise)
        observation, hidden = self.with_memory(inputs["observation"], state)
        outputs, _ = super().policy_step(inputs | {"observation": observation}, {}, noise)
        return outputs, {"state": torch.cat([hidden, outputs["action"]], dim=1)} if state else {}

    def _transitions(self, shape: tuple[int, int]) -> Tensors:
        replay = self.data.replay
        if not isinstance(replay, SequenceSampler):
            return super()._transitions(shape)
        windows, sequences = replay.sample_steps(shape, self.n_step, self.generator)
        windows = self.apply_sample_hooks(windows.flatten(0, 1)).unflatten(0, (self.n_step, shape[0]))
        batch = self._folded(windows)
        if self.n_step == 1:
            del batch["discount"]
        names = ("observation", "previous_action", "is_first", "state")
        return batch | {f"history_{name}": upload(sequences[name], self.device) for name in names}

    def history_in(self, batch: Tensors) -> Tensors:
        """Return the entries of a batch that must go with its `observation` to a further updater."""
        return {
            name: values for name, values in batch.items() if name.startswith("history_") or name == "step"
        }

    def make_updater(self, update: Update) -> Updater:
        return super().make_updater(self._with_memories(update) if self.memories else update)

    def _with_memories(self, update: Update) -> Callable[..., Tensors]:
        def recurrent_update(
            history_observation: Tensor,
            history_previous_action: Tensor,
            history_is_first: Tensor,
            history_state: Tensor,
            **batch: Any,
        ) -> Tensors:
            inputs = torch.cat([self.normalizer(history_observation), history_previous_action], dim=-1)
            outputs = []
            for name, memory in self.memories.items():
                shape = memory_shape(memory)
                hidden = history_state.new_zeros(len(inputs), *shape)
                if name == "actor":
                    hidden = history_state[:, : self._hidden_size].unflatten(1, shape)
                outputs.append(unroll(memory, inputs, hidden, history_is_first)[0])
            remembered = torch.cat(outputs, dim=-1).flatten(0, 1)  # [N * T, the memories' sizes]
            for side, step in (("observation", "step"), ("next_observation", "next_step")):
                if side in batch:
                    batch[side] = torch.cat(
                        [batch[side], remembered.index_select(0, batch.pop(step))], dim=-1
                    )
            return update(**batch)

        return recurrent_update
