"""DDPG's inputs and networks. `N` rows."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group, vector_size
from rollforge.modules.networks.builder import build_network
from rollforge.modules.networks.normalizer import RunningMoments
from rollforge.modules.networks.settings import NetworkSettings
from rollforge.modules.pointnet.inputs import GoalView
from rollforge.modules.pointnet.network import PointNet
from rollforge.modules.pointnet.settings import PointCloud


class GoalNormalizer(RunningMoments):
    """Takes a `GoalView` of an observation, then clips, standardises and clips again.

    `groups` are those of its result. Images pass unchanged, and come last.
    """

    def __init__(
        self, spec: EnvSpec, raw_limit: float, limit: float, align: bool = False, as_turn: bool = False
    ) -> None:
        self._view = GoalView(spec, align, as_turn)
        self.groups = self._view.groups
        super().__init__(vector_size(self.groups))
        self._spec, self._raw_limit, self._limit = spec, raw_limit, limit

    def select(self, observation: Tensor) -> Tensor:
        """Return the entries that are standardised."""
        parts = [self._view.part(observation, each.name) for each in self.groups if not each.is_image]
        return (
            torch.cat(parts, dim=-1).clamp(-self._raw_limit, self._raw_limit)
            if parts
            else observation[..., :0]
        )

    def forward(self, observation: Tensor) -> Tensor:
        standard = (self.select(observation) - self.shift) / self.scale.clamp(min=0.01)
        standard = standard.clamp(-self._limit, self._limit)
        images = [self._spec.group(observation, each.name) for each in self.groups if each.is_image]
        return torch.cat([standard, *images], dim=-1) if images else standard


class FusedNetwork(nn.Module):
    """A network of normalised observations, of point clouds if there is a `cloud`, and of a critic's action.

    With a cloud, each input first becomes a unit vector, and the groups are `state` and `point_cloud`.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        settings: NetworkSettings,
        outputs: int,
        hidden_sizes: Sequence[int],
        action_size: int = 0,
        cloud: PointCloud | None = None,
        encoder: PointNet | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.embeddings = encoder, nn.ModuleList()
        if cloud:
            width = cloud.feature_size
            sizes = filter(None, [vector_size(groups), width, action_size])
            self.embeddings.extend([nn.Linear(size, width) for size in sizes])
            groups, action_size = (
                [Group("state", (width,)), Group("point_cloud", (width,))],
                action_size and width,
            )
        self.mlp = build_network(groups, settings, outputs, hidden_sizes, extra_size=action_size)

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = list(inputs)
        if self.encoder:
            parts[1] = self.encoder(parts[1])
        for index, embedding in enumerate(self.embeddings):
            parts[index] = functional.normalize(embedding(parts[index]).relu(), dim=-1, eps=1e-6)
        output: Tensor = self.mlp.forward(torch.cat(parts, dim=-1))
        return output
