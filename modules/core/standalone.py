"""A policy as one graph of tensors, from the env's observations to the env's actions. `B` is the batch."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space, image_shape
from rollforge.modules.core.algorithm import Algorithm


def _input_type(space: Space) -> torch.dtype:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return torch.int64
    return torch.uint8 if image_shape(space) else torch.float32


class StandalonePolicy(nn.Module):
    """Takes each observation group that the policy reads, and returns each part of the action.

    After those come the algorithm's `exported_inputs`, and the further outputs of its `exported_step`.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm
        self._spec = algorithm.spec
        observations, actions = algorithm.data.factory.spaces
        self._codec = Codec(observations, actions, self._spec.groups, torch)
        self._mask_groups = self._spec.mask_groups
        self._read = {
            f"observation.{group.name}"
            if isinstance(observations, spaces.Dict | spaces.Tuple)
            else "observation": group.name
            for group in self._spec.groups
            if group.name not in algorithm.unread_groups or group in self._mask_groups
        }
        """The group of each input."""
        parts = {name: self._codec.parts[group] for name, group in self._read.items()}
        self.examples = {
            name: torch.zeros(2, *part.shape, dtype=_input_type(part.space)) for name, part in parts.items()
        } | {name: torch.zeros(2, *shape) for name, shape in algorithm.exported_inputs().items()}
        """A batch of each input, by name and in order."""
        if self._spec.action_mask and not self._mask_groups:
            self.examples["action_mask"] = torch.ones(2, sum(self._spec.action_choices), dtype=torch.bool)
        with torch.no_grad():
            self.output_names = list(self._outputs(dict(self.examples)))

    def _outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        rows = next(iter(inputs.values())).shape[0]
        given = {group: inputs.pop(name) for name, group in self._read.items()}
        parts = [
            part.encode(given[name]).float() if name in given else torch.zeros(rows, part.size)
            for name, part in self._codec.parts.items()
        ]
        observation = torch.cat(parts, dim=1)
        if self._mask_groups:
            inputs["action_mask"] = self._spec.mask_in(observation)
        outputs = self.algorithm.exported_step(observation, **inputs)
        action = self.algorithm.to_env(outputs.pop("action"))
        return self._codec.split_actions(action) | outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._outputs(dict(zip(self.examples, tensors, strict=True))).values())
