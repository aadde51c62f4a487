"""A policy as one graph of tensors, from the env's observations to the env's actions. `B` is the batch."""

import math
from collections.abc import Iterator

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollforge.envs.spaces import GOAL_KEYS, Space, channels_last, image_shape, joint_choices, named_leaves
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.r2d2 import R2D2


def _input_type(space: Space) -> torch.dtype:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return torch.int64
    return torch.uint8 if image_shape(space) else torch.float32


def _flatten(space: Space, values: Tensor) -> Tensor:
    """The same as `envs.spaces.flatten_observation`, for one part of a batch."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        starts, sizes = joint_choices(space)
        columns = values.reshape(-1, len(sizes), 1).unbind(1)
        parts = zip(columns, starts, sizes, strict=True)
        return torch.cat([x == torch.arange(start, start + size) for x, start, size in parts], 1).float()
    if image_shape(space) and channels_last(space.shape or ()):
        values = values.movedim(-1, -3)
    return values.reshape(-1, math.prod(space.shape or ())).float()


class StandalonePolicy(nn.Module):
    """Has an input for each part of the observation, and an output for each part of the action.

    R2D2 also takes `reward`, `bonus` if it is curious, and `state`, and also returns `next_state`.
    """

    def __init__(self, algorithm: Algorithm, curious: bool) -> None:
        super().__init__()
        self.algorithm, self._spec = algorithm, algorithm.spec
        observations, actions = algorithm.data.factory.spaces
        self._observed = dict(named_leaves(observations, "observation"))
        if self._spec.goal_size:
            order = [f"observation.{key}" for key in (*GOAL_KEYS, "task")]
            self._observed = {
                name: space
                for key in order
                for name, space in self._observed.items()
                if f"{name}.".startswith(f"{key}.")
            }
        self._actions = dict(named_leaves(actions, "action"))
        self.examples = {
            name: torch.zeros(2, *(space.shape or ()), dtype=_input_type(space))
            for name, space in self._observed.items()
        }
        """A batch of each input, by name and in order."""
        self.output_names = list(self._actions)
        if isinstance(algorithm, R2D2):
            self.examples |= {name: torch.zeros(2) for name in ["reward", *["bonus"] * curious]}
            self.examples["state"] = torch.zeros(2, 2 * algorithm.lstm_size + 1)
            self.output_names.append("next_state")

    def _shape(self, action: Tensor) -> Iterator[Tensor]:
        """The same as `envs.spaces.shape_action`."""
        if self._spec.discrete:
            starts, sizes = joint_choices(self.algorithm.data.factory.spaces[1])
            strides = [math.prod(sizes[place + 1 :]) for place in range(len(sizes))]
            action = action[:, None] // torch.tensor(strides) % torch.tensor(sizes) + torch.tensor(starts)
        shapes = [space.shape or () for space in self._actions.values()]
        for part, shape in zip(action.split(list(map(math.prod, shapes)), dim=1), shapes, strict=True):
            yield part.reshape(-1, *shape)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.examples, tensors, strict=True))
        parts = [_flatten(space, inputs[name]) for name, space in self._observed.items()]
        if self._spec.tasks:  # an index, not one-hot
            parts[-1] = inputs["observation.task"][:, None].float()
        observation = torch.cat(parts, dim=1)
        if isinstance(self.algorithm, R2D2):
            bonus = inputs.get("bonus", torch.zeros_like(inputs["reward"]))
            action, state = self.algorithm.greedy_step(observation, inputs["reward"], bonus, inputs["state"])
            return *self._shape(action), state
        return (*self._shape(self.algorithm.to_env.of_tensor(self.algorithm.greedy(observation))),)
