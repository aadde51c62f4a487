"""Methods with their one vital ingredient broken. They must fail where the real ones learn."""

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge import PPO, EnsembleWorldModel
from rollforge.modules.callbacks.world_model import Rows


class ShuffledAdvantagePPO(PPO):
    """Credits each action with the advantage of another."""

    def targets(self, chunk: TensorDict, observation: Tensor, next_observation: Tensor) -> dict[str, Tensor]:
        targets = super().targets(chunk, observation, next_observation)
        order = torch.randperm(chunk.numel(), generator=self.generator)
        return targets | {"advantage": targets["advantage"][order]}


class ShuffledWorldModel(EnsembleWorldModel):
    """Fits each input to the outcome of another."""

    def real_rows(self) -> Rows:
        rows = super().real_rows()
        order = torch.randperm(len(rows.inputs), generator=self.generator)
        return Rows(rows.inputs, rows.targets[order], rows.terminated[order])
