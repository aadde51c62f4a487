"""The contract of envs whose state is tensors on a device. `B` is the number of envs."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from rollforge.envs.base import Array, Step, VectorEnv


class TensorStep(NamedTuple):
    """A `Step` on the envs' device. Its tensors may be views that the next step overwrites."""

    next_observation: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    observation: Tensor
    info: Mapping[str, Tensor]
    numbers: Mapping[str, Tensor]


class TensorEnv(VectorEnv):
    """Training steps it on tensors. All else uses `reset` and `step`, which copy to the host."""

    device: torch.device

    @abstractmethod
    def reset_tensors(self, seed: int) -> Tensor:
        """Start every env, and return the observations, [B, O]."""

    @abstractmethod
    def step_tensors(self, action: Tensor) -> TensorStep:
        """Apply actions that are on `device`. It should not make the host wait."""

    def reset(self, seed: int) -> Array:
        return _array(self.reset_tensors(seed))

    def step(self, action: Array) -> Step:
        dtype = torch.float32 if action.dtype.kind == "f" else None
        step = self.step_tensors(torch.tensor(action, dtype=dtype).to(self.device))
        info, numbers = ({key: _array(values) for key, values in each.items()} for each in step[5:])
        reached, reward, terminated, truncated, observation = map(_array, step[:5])
        return Step(reached, reward, terminated, truncated, observation, info, numbers=numbers)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", copy=True).numpy()
