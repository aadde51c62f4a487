"""The acting loop for envs on tensors. `B` is the number of envs and `T` the steps in a chunk."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.datamodules.collector import Episode, require_an_option
from rollforge.datamodules.protocols import Learner, Tensors
from rollforge.envs.backends.tensors import TensorEnv
from rollforge.envs.base import EnvSpec


class TensorCollector:
    """A `Collector` whose chunks are made on the learner's device. The host reads only at a chunk's end.

    Its state has the same layout, so either can go on from the other.
    """

    def __init__(self, envs: TensorEnv, seed: int, device: torch.device, spec: EnvSpec | None = None) -> None:
        self.envs, self._device, self._spec = envs, device, spec or envs.spec
        self.info_means: dict[str, tuple[float, int]] = {}
        self.restart(seed)

    def _kept(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        return values.detach().to(self._device, dtype, copy=True)

    def _compact(self, observation: Tensor) -> Tensor:
        return self._kept(observation, torch.uint8 if observation.dtype == torch.uint8 else torch.float32)

    def restart(self, seed: int) -> None:
        """Begin a new episode in every env."""
        zeros = torch.zeros(self.envs.num_envs, dtype=torch.float64, device=self._device)
        self._inputs = {"observation": self._compact(self.envs.reset_tensors(seed)), "is_first": zeros == 0}
        self._memory: Tensors = {}
        self._running = {"return": zeros, "length": zeros.clone()}

    def _step(self, policy: Learner) -> tuple[Tensors, Tensors, Tensors]:
        """Return one transition per env, each episode's figures as if it ended here, and the `info`."""
        if self._spec.action_mask:
            self._inputs["action_mask"] = self._spec.mask_in(self._inputs["observation"])
        row = self._inputs | policy.act_on_device(self._inputs, self._memory)
        step = self.envs.step_tensors(row.pop("env_action").to(self.envs.device, copy=True))
        row["reward"] = self._kept(step.reward, torch.float32)
        row["next_observation"] = self._compact(step.next_observation)
        row["terminated"] = self._kept(step.terminated, torch.bool)
        row["truncated"] = self._kept(step.truncated, torch.bool)

        ended = row["terminated"] | row["truncated"]
        running = {"return": self._running["return"] + row["reward"], "length": self._running["length"] + 1}
        self._running = {name: values.masked_fill(ended, 0.0) for name, values in running.items()}
        self._inputs = {"observation": self._compact(step.observation), "is_first": ended}
        info, numbers = (
            {key: self._kept(values, torch.float64) for key, values in each.items()}
            for each in (step.info, step.numbers)
        )
        return row, info | running, numbers

    @torch.no_grad()
    def collect(self, policy: Learner, steps: int) -> tuple[TensorDict, list[Episode]]:
        """Return a chunk of exploring transitions, [B, T], and the episodes that ended in it."""
        rows, figures, numbers = zip(*(self._step(policy) for _ in range(steps)), strict=True)
        chunk = TensorDict(_stacked(rows, 1), batch_size=[self.envs.num_envs, steps])
        if self._spec.action_mask:
            self._require_options(chunk["action_mask"])
        self.info_means = _means(_stacked(numbers, 0))
        return chunk, _episodes((chunk["terminated"] | chunk["truncated"]).T, _stacked(figures, 0))

    def _require_options(self, masks: Tensor) -> None:
        if not torch.stack([part.any(-1).all() for part in masks.split(self._spec.action_choices, -1)]).all():
            for mask in masks.cpu().unbind(1):
                require_an_option(mask.numpy(), self._spec)

    def state_dict(self) -> dict[str, Any]:
        parts = {"inputs": self._inputs, "memory": self._memory, "running": self._running}
        on_host = {name: {key: values.cpu() for key, values in part.items()} for name, part in parts.items()}
        return {"envs": self.envs.state_dict(), **on_host}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the episodes in progress. False means that the envs could not, and need a `restart`."""
        if not self.envs.load_state_dict(state["envs"]):
            return False
        self._inputs, self._memory, self._running = (
            {key: self._kept(values, values.dtype) for key, values in state[part].items()}
            for part in ("inputs", "memory", "running")
        )
        return True


def _stacked(steps: Sequence[Mapping[str, Tensor]], dim: int) -> Tensors:
    """Stack each key's values, with NaN at the steps that lack it."""
    samples = {key: values for step in steps for key, values in step.items()}
    return {
        key: torch.stack([step[key] if key in step else sample * torch.nan for step in steps], dim)
        for key, sample in samples.items()
    }


def _means(numbers: Tensors) -> dict[str, tuple[float, int]]:
    if not numbers:
        return {}
    values = torch.stack(list(numbers.values())).flatten(1)
    sums, counts = torch.stack([values.nansum(1), (values == values).sum(1).double()]).tolist()
    return {key: (total / n, int(n)) for key, total, n in zip(numbers, sums, counts, strict=True) if n}


def _episodes(ended: Tensor, figures: Tensors) -> list[Episode]:
    """Return the episodes that ended, from tensors of [T, B]."""
    t, env = ended.nonzero().unbind(1)
    table = torch.stack([env.double(), *(values[t, env] for values in figures.values())], 1).tolist()
    names = ["env", *figures]
    return [
        {name: x for name, x in zip(names, row, strict=True) if name == "return" or not math.isnan(x)}
        for row in table
    ]
