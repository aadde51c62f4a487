"""The contract of envs whose state is tensors on a device. `B` is the number of envs."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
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
    idle: None = None
    infos: None = None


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
        reached, reward, terminated, truncated, observation = map(_array, step[:5])
        info = {key: _array(values) for key, values in step.info.items()}
        return Step(reached, reward, terminated, truncated, observation, info)

    @torch.no_grad()
    def step_from(self, device: torch.device, action: Tensor) -> TensorStep:
        """Apply the actions of a learner on `device`. The `info` is copied there, so that it can be kept."""
        step = self.step_tensors(action.to(self.device, copy=True))
        info = {key: values.to(device, torch.float64, copy=True) for key, values in step.info.items()}
        return step._replace(info=info)


def stacked_info(steps: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return each key's values, [steps, B], with NaN at the steps that lack it."""
    samples = {key: values for step in steps for key, values in step.items()}
    return {
        key: torch.stack([step[key] if key in step else sample * torch.nan for step in steps])
        for key, sample in samples.items()
    }


def info_means(info: Mapping[str, Tensor]) -> dict[str, tuple[float, int]]:
    """Return each key's mean and number of entries, NaN aside. Only those are read from the device."""
    if not info:
        return {}
    values = torch.stack(list(info.values())).flatten(1)
    sums, counts = torch.stack([values.nansum(1), (values == values).sum(1).double()]).tolist()
    return {key: (total / n, int(n)) for key, total, n in zip(info, sums, counts, strict=True) if n}


def _array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", copy=True).numpy()
