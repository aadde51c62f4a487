"""DDPG's inputs and networks. `N` rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.mlp import MLP
from rollforge.modules.networks.normalizer import RunningMoments
from rollforge.modules.networks.pointnet import PointNet


def turn_between(start: Tensor, end: Tensor) -> Tensor:
    """Return the shorter turn from one quaternion to another, in the world's frame. All have w first."""
    w = (start * end).sum(-1, keepdim=True)
    axis = start[..., :1] * end[..., 1:] - end[..., :1] * start[..., 1:]
    turn = torch.cat([w, axis + torch.linalg.cross(start[..., 1:], end[..., 1:])], dim=-1)
    return torch.where(w < 0, -turn, turn)


class GoalNormalizer(RunningMoments):
    """Takes the state and the desired goal from an observation, clips, standardises and clips again."""

    def __init__(
        self, spec: EnvSpec, raw_limit: float, limit: float, align: bool = False, as_turn: bool = False
    ) -> None:
        self.size = spec.state_size + (4 if as_turn else spec.goal_size)
        super().__init__(self.size)
        self._spec, self._raw_limit, self._limit = spec, raw_limit, limit
        self._align, self._as_turn = align, as_turn

    def select(self, observation: Tensor) -> Tensor:
        state, goal = observation[..., : self._spec.state_size], observation[..., self._spec.desired_goal]
        if self._as_turn:
            goal = turn_between(observation[..., self._spec.achieved_goal][..., -4:], goal[..., -4:])
        elif self._align:  # q and -q are one orientation: show the one nearer to the object's
            achieved, desired = observation[..., self._spec.achieved_goal][..., -4:], goal[..., -4:]
            opposed = (achieved * desired).sum(-1, keepdim=True) < 0
            goal = torch.cat([goal[..., :-4], torch.where(opposed, -desired, desired)], dim=-1)
        return torch.cat([state, goal], dim=-1).clamp(-self._raw_limit, self._raw_limit)

    def forward(self, observation: Tensor) -> Tensor:
        standard = (self.select(observation) - self.shift) / self.scale.clamp(min=0.01)
        return standard.clamp(-self._limit, self._limit)


class FusedMLP(nn.Module):
    """A perceptron of several inputs. Given a `feature_size`, each first becomes a unit vector of it.

    With an `encoder` of its own, its second input is point clouds.
    """

    def __init__(
        self,
        input_sizes: Sequence[int],
        sizes: Sequence[int],
        feature_size: int | None = None,
        encoder: PointNet | None = None,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.embeddings = nn.ModuleList(nn.Linear(size, feature_size) for size in input_sizes if feature_size)
        self.mlp = MLP([sum(feature_size or size for size in input_sizes), *sizes], "relu")

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = list(inputs)
        if self.encoder:
            parts[1] = self.encoder(parts[1])
        for index, embedding in enumerate(self.embeddings):
            parts[index] = functional.normalize(embedding(parts[index]).relu(), dim=-1, eps=1e-6)
        return self.mlp.forward(torch.cat(parts, dim=-1))
