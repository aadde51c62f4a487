"""geometry-dex's network, which fuses a state with a point cloud."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.builder import build_network
from rollforge.modules.networks.settings import NetworkSettings
from rollforge.modules.pointnet.network import PointNet
from rollforge.modules.pointnet.settings import PointCloud


class FusedNetwork(nn.Module):
    """Embeds the state, the cloud and a critic's action as one unit vector each, and then joins them.

    The last of `groups` is the cloud. With `finetune`, the network has a PointNet of its own for it. To
    `settings`, the groups are `state` and `point_cloud`.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        settings: NetworkSettings,
        outputs: int,
        hidden_sizes: Sequence[int],
        action_size: int,
        cloud: PointCloud,
    ) -> None:
        super().__init__()
        width = cloud.feature_size
        self.encoder = PointNet(width) if cloud.finetune else None
        self._cloud_shape = groups[-1].shape
        self._sizes = [sum(group.size for group in groups[:-1]), groups[-1].size]
        self.embeddings = nn.ModuleList([nn.Linear(self._sizes[0], width), nn.Linear(width, width)])
        if action_size:
            self._sizes.append(action_size)
            self.embeddings.append(nn.Linear(action_size, width))
        embedded = [Group("state", (width,)), Group("point_cloud", (width,))]
        extra_size = width if action_size else 0
        self.mlp = build_network(embedded, settings, outputs, hidden_sizes, extra_size=extra_size)

    def forward(self, inputs: Tensor) -> Tensor:
        parts = list(inputs.split(self._sizes, dim=-1))
        if self.encoder:
            parts[1] = self.encoder(parts[1].unflatten(-1, self._cloud_shape))
        for index, embedding in enumerate(self.embeddings):
            parts[index] = functional.normalize(embedding(parts[index]).relu(), dim=-1, eps=1e-6)
        output: Tensor = self.mlp.forward(torch.cat(parts, dim=-1))
        return output
