"""From a flat observation, a vector or an image, to features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rollforge.common.errors import require
from rollforge.envs.base import EnvSpec
from rollforge.modules.networks.mlp import MLP, Activation
from rollforge.modules.networks.normalizer import PixelNormalizer

_DQN_LAYERS = ((8, 4, 0), (4, 2, 0), (3, 1, 0))
"""Kernel, stride and padding (Mnih et al. 2015)."""
_DQN_MIN_SIDE = 36
_SMALL_LAYERS = ((3, 2, 1),) * 3


class Convolutions(nn.Module):
    """Up to three ReLU convolutions of uint8 pixels, which are scaled here and nowhere else."""

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        channels: Sequence[int],
        normalizer: PixelNormalizer | None = None,
    ) -> None:
        super().__init__()
        require(len(channels) <= 3, f"conv_channels takes up to three widths, but is {channels}")
        self._shape, self.normalizer, self.layers = image_shape, normalizer, nn.Sequential()
        width, *sides = image_shape
        geometry = _DQN_LAYERS if min(sides) >= _DQN_MIN_SIDE else _SMALL_LAYERS
        for following, (kernel, stride, padding) in zip(channels, geometry, strict=False):
            self.layers.extend([nn.Conv2d(width, following, kernel, stride, padding), nn.ReLU(inplace=True)])
            width, sides = following, [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.size = width * math.prod(sides)

    def forward(self, pixels: Tensor) -> Tensor:
        scaled: Tensor = self.normalizer(pixels) if self.normalizer else pixels * (1 / 255)
        if not self.layers:
            return scaled
        # With the channels last in memory, learning takes a third of the time on a CPU.
        images = torch.stack(scaled.reshape(-1, *self._shape).unbind(1), dim=-1).permute(0, 3, 1, 2)
        features: Tensor = self.layers(images)
        return features.reshape(*pixels.shape[:-1], self.size)


def pixel_normalizer(spec: EnvSpec, wanted: bool) -> PixelNormalizer | None:
    require(spec.image_shape or not wanted, "standardize_pixels needs observations that are images")
    return PixelNormalizer(spec.observation_size) if wanted else None


class Encoder(nn.Module):
    """Convolutions if the observation is an image, and then linear layers of `sizes`."""

    def __init__(
        self,
        spec: EnvSpec,
        conv_channels: Sequence[int],
        sizes: Sequence[int],
        activation: Activation = "relu",
        activate_output: bool = True,
        pixels: PixelNormalizer | None = None,
    ) -> None:
        super().__init__()
        self.convolutions = (
            Convolutions(spec.image_shape, conv_channels, pixels) if spec.image_shape else None
        )
        widths = [self.convolutions.size if self.convolutions else spec.observation_size, *sizes]
        self.mlp = MLP(widths, activation, activate_output)
        self.size = widths[-1]

    def forward(self, observation: Tensor) -> Tensor:
        return self.mlp.forward(observation if self.convolutions is None else self.convolutions(observation))

    def init_orthogonal(self) -> None:
        self.mlp.init_orthogonal()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)
