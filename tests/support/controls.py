"""Methods with their one vital ingredient broken, so that they must fail, or made perfect."""

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge import DDPG, PPO, EnsembleWorldModel, PointNetPretraining, RankedReward
from rollforge.common.seeds import generator_for
from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.envs.base import EnvSpec
from rollforge.modules.callbacks.world_model.callback import Rows
from rollforge.modules.pointnet.network import PointCloudInputs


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


class TruePendulum(EnsembleWorldModel):
    """Imagines with Pendulum's own equations, which shows what a perfect model would add."""

    def step(self, observation: Tensor, action: Tensor, draw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (cosine, sine, speed), torque = observation.unbind(-1), 2 * action[:, 0]
        angle = torch.atan2(sine, cosine)
        reward = -(angle.square() + 0.1 * speed.square() + 0.001 * torque.square())
        speed = (speed + 0.05 * (15 * sine + 3 * torque)).clamp(-8.0, 8.0)
        angle = angle + 0.05 * speed
        reached = torch.stack([angle.cos(), angle.sin(), speed], dim=-1)
        return reward, reached, torch.zeros_like(reward, dtype=torch.bool)

    def imagined_step(self, observation: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.step(observation, action, action.new_zeros(()))


class ShuffledRanks(RankedReward):
    """Gives each episode the rank of another."""

    def choose(self, demonstrations: list[Demonstration], observation_size: int) -> list[Demonstration]:
        order = torch.randperm(len(demonstrations), generator=generator_for("shuffled ranks")).tolist()
        shuffled = [
            each.with_rank(demonstrations[i].rank) for each, i in zip(demonstrations, order, strict=True)
        ]
        return super().choose(shuffled, observation_size)


class ConstantReward(RankedReward):
    """Pays 1 for every step, and so for survival alone."""

    def learned_reward(self, transitions: Mapping[str, Tensor]) -> Tensor:
        return torch.ones_like(transitions["observation"][..., 0])


class HTermAlone(PPO):
    """Has no advantages, so that only the H-term moves the actor. `sign` -1 turns the term round."""

    def __init__(self, sign: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sign = sign

    def targets(self, chunk: TensorDict, observation: Tensor, next_observation: Tensor) -> dict[str, Tensor]:
        return super().targets(chunk, observation, next_observation) | {
            "advantage": torch.zeros(chunk.numel())
        }

    def h_loss(self, *args: Any, **windows: Any) -> Tensor:
        return self.sign * super().h_loss(*args, **windows)


class UnrelatedCloud(PointNetPretraining):
    """Poses the second cloud by another sample's orientation."""

    def clouds(self, task: Tensor, first: Tensor, second: Tensor, generator: torch.Generator) -> Tensor:
        return super().clouds(task, first, second.roll(1, dims=0), generator)


class WrongCloud(DDPG):
    """Shows each object as another. Where tall and flat ones alternate, half are shown as the other kind."""

    def build(self, spec: EnvSpec) -> None:
        super().build(spec)
        inputs = self.goal_inputs
        assert isinstance(inputs, PointCloudInputs)
        own = torch.arange(len(inputs.surfaces))
        inputs.surfaces = inputs.surfaces[(own + torch.tensor([2, 1, 1, 2])[own % 4]) % len(own)]
