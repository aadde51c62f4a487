"""A policy as one graph of tensors, from the env's observations to the env's actions. `B` is the batch."""

import math
from collections.abc import Iterator

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollforge.envs.spaces.codec import (
    Space,
    channels_last,
    choices_of,
    image_shape,
    joint_choices,
    named_leaves,
    observed_parts,
)
from rollforge.envs.spaces.groups import Group
from rollforge.modules.core.algorithm import Algorithm


def _input_type(space: Space) -> torch.dtype:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return torch.int64
    return torch.uint8 if image_shape(space) else torch.float32


def _flatten(space: Space, group: Group, values: Tensor) -> Tensor:
    """The same as `envs.spaces.flatten_observation`, for one part of a batch."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and group.dtype != "int64":
        starts, sizes = joint_choices(space)
        columns = values.reshape(-1, len(sizes), 1).unbind(1)
        parts = zip(columns, starts, sizes, strict=True)
        return torch.cat([x == torch.arange(start, start + size) for x, start, size in parts], 1).float()
    if image_shape(space) and channels_last(space.shape or ()) and group.name != "action_mask":
        values = values.movedim(-1, -3)
    return values.reshape(-1, math.prod(space.shape or ())).float()


class StandalonePolicy(nn.Module):
    """Takes each observation group that the policy reads, and returns each part of the action.

    After those come the algorithm's `exported_inputs`, and the further outputs of its `exported_step`.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm, self._spec = algorithm, algorithm.spec
        observations, actions = algorithm.data.factory.spaces
        self._spaces, self._actions = (
            dict(observed_parts(observations)),
            dict(named_leaves(actions, "action")),
        )
        self._mask_groups = self._spec.mask_groups
        self._read = {
            f"observation.{group.name}"
            if isinstance(observations, spaces.Dict | spaces.Tuple)
            else "observation": group.name
            for group in self._spec.groups
            if group.name not in algorithm.unread_groups or group in self._mask_groups
        }
        """The group of each input."""
        self.examples = {
            name: torch.zeros(2, *(self._spaces[group].shape or ()), dtype=_input_type(self._spaces[group]))
            for name, group in self._read.items()
        } | {name: torch.zeros(2, *shape) for name, shape in algorithm.exported_inputs().items()}
        """A batch of each input, by name and in order."""
        if self._spec.action_mask and not self._mask_groups:
            self.examples["action_mask"] = torch.ones(2, sum(self._spec.action_choices), dtype=torch.bool)
        with torch.no_grad():
            self.output_names = list(self._outputs(dict(self.examples)))

    def _shape(self, action: Tensor) -> Iterator[Tensor]:
        """The same as `envs.spaces.shape_action`."""
        starts, sizes = joint_choices(self.algorithm.data.factory.spaces[1])
        split = self._spec.continuous_size
        if self._spec.discrete:
            strides = [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]
            action = action[:, None] // torch.tensor(strides) % torch.tensor(sizes)
        chosen = action[:, split:].long() + torch.tensor(starts) if sizes else action
        rest = {True: action, False: chosen}
        for space in self._actions.values():
            shape, continuous = space.shape or (), choices_of(space) is None
            part, rest[continuous] = rest[continuous].tensor_split([math.prod(shape)], dim=1)
            yield part.reshape(-1, *shape)

    def _outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        rows = next(iter(inputs.values())).shape[0]
        given = {group: inputs.pop(name) for name, group in self._read.items()}
        parts = [
            _flatten(self._spaces[group.name], group, given[group.name])
            if group.name in given
            else torch.zeros(rows, group.size)
            for group in self._spec.groups
        ]
        observation = torch.cat(parts, dim=1)
        if self._mask_groups:
            inputs["action_mask"] = self._spec.mask_in(observation)
        outputs = self.algorithm.exported_step(observation, **inputs)
        action = self.algorithm.to_env.of_tensor(outputs.pop("action"))
        return dict(zip(self._actions, self._shape(action), strict=True)) | outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._outputs(dict(zip(self.examples, tensors, strict=True))).values())
