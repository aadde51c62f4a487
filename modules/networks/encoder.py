"""From the groups of a flat observation to features, by our layers or by those that users bring."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollforge.common.errors import RollforgeError, require
from rollforge.common.modes import eval_mode
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.groups import Group, places
from rollforge.modules.networks.mlp import MLP, Activation
from rollforge.modules.networks.normalizer import PixelNormalizer
from rollforge.modules.networks.settings import EncoderClass, NetworkSettings

_TRIAL_ROWS = 3


def make_own(
    make: Callable[..., nn.Module], role: str, entry: tuple[int, ...], **given: Any
) -> tuple[nn.Module, int]:
    """Return a user's module, and how many features it gives for one input of shape `entry`."""
    try:
        module = make(**given)
        require(isinstance(module, nn.Module), f"{role} must be an nn.Module, but is {module!r}")
        with eval_mode(module), torch.no_grad():
            output = module(torch.zeros(_TRIAL_ROWS, *entry))
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        arguments = ", ".join(f"{name}={value}" for name, value in given.items())
        raise RollforgeError(
            f"{role}, made with {arguments}, fails on inputs of shape {[_TRIAL_ROWS, *entry]}: "
            + " ".join(str(error).split())
        ) from error
    require(
        isinstance(output, Tensor) and output.ndim > 1 and len(output) == _TRIAL_ROWS,
        f"{role} must return one tensor with a row for each input, but {type(module).__name__} does not",
    )
    return module, output[0].numel()


def call_own(module: nn.Module, values: Tensor, entry: tuple[int, ...]) -> Tensor:
    """Map [..., size] to [..., features], through a module that takes [N, *entry]."""
    output: Tensor = module(values.reshape(-1, *entry))
    return output.flatten(1).unflatten(0, values.shape[:-1]) if values.ndim > 1 else output.flatten()


CONV_CHANNELS = (32, 64, 64)
_DQN_LAYERS = ((8, 4, 0), (4, 2, 0), (3, 1, 0))
"""Kernel, stride and padding (Mnih et al. 2015)."""
_DQN_MIN_SIDE = 36
_SMALL_LAYERS = ((3, 2, 1),) * 3


def scaled(values: Tensor, group: Group) -> Tensor:
    """Bring an image's values to between 0 and 1. They are scaled here and nowhere else."""
    low, high = (group.image.low, group.image.high) if group.image else (0, 255)
    return (values.float() - low if low else values) * (1 / (high - low))


def channels_first(values: Tensor, group: Group) -> Tensor:
    """Put an image's flat values, [..., size], in the order of the group's shape."""
    image = group.image
    if not image or list(image.axes) == sorted(image.axes):
        return values
    return values.reshape(-1, *image.stored_shape).permute(0, *(1 + x for x in image.axes)).reshape_as(values)


def _margin(side: int, geometry: Sequence[tuple[int, int, int]]) -> int:
    """Return how many pixels to add to a side, so that the last stride reaches the image's edge."""
    field, step = 1, 1
    for kernel, stride, padding in geometry:
        if padding:
            return 0
        field, step = field + (kernel - 1) * step, step * stride
    return (field - side) % step


class Convolutions(nn.Module):
    """Up to three ReLU convolutions of an image."""

    def __init__(
        self, group: Group, channels: Sequence[int], normalizer: PixelNormalizer | None = None
    ) -> None:
        super().__init__()
        require(len(channels) <= 3, f"conv_channels takes up to three widths, but is {channels}")
        self._group = group
        self.normalizer = normalizer
        self.layers = nn.Sequential()
        width, *sides = group.shape
        geometry = (_DQN_LAYERS if min(sides) >= _DQN_MIN_SIDE else _SMALL_LAYERS)[: len(channels)]
        height_margin, width_margin = (0 if group.is_cropped else _margin(x, geometry) for x in sides)
        self._margins = (0, width_margin, 0, height_margin)
        sides = [sides[0] + height_margin, sides[1] + width_margin]
        for following, (kernel, stride, padding) in zip(channels, geometry, strict=True):
            self.layers.extend([nn.Conv2d(width, following, kernel, stride, padding), nn.ReLU(inplace=True)])
            width, sides = following, [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.size = width * math.prod(sides)

    def forward(self, pixels: Tensor) -> Tensor:
        values: Tensor = self.normalizer(pixels) if self.normalizer else scaled(pixels, self._group)
        if not self.layers:
            return values
        images = channels_first(values, self._group).reshape(-1, *self._group.shape)
        if any(self._margins):
            images = nn.functional.pad(images, self._margins)
        # With the channels last in memory, learning takes a third of the time on a CPU.
        images = torch.stack(images.unbind(1), dim=-1).permute(0, 3, 1, 2)
        features: Tensor = self.layers(images)
        return features.reshape(*pixels.shape[:-1], self.size)

    def init_orthogonal(self) -> None:
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, math.sqrt(2))
                nn.init.zeros_(layer.bias)


def pixel_normalizer(spec: EnvSpec, wanted: bool, least_spread: float = 16.0) -> PixelNormalizer | None:
    require(
        spec.image_shape or not wanted,
        "standardize_pixels needs observations that are images, and nothing else",
    )
    return PixelNormalizer(spec.observation_size, least_spread) if wanted else None


def chosen_groups(groups: Sequence[Group], settings: NetworkSettings) -> list[Group]:
    """Return the groups that a network reads, or refuse a name that the observation does not have."""
    known = [group.name for group in groups]
    unknown = [name for name in settings.inputs or () if not any(group.is_named(name) for group in groups)]
    unknown += [name for name in settings.encoders or () if name not in known]
    require(not unknown, f"the observation has no group {', '.join(unknown)}, only {', '.join(known)}")
    return [group for group in groups if any(map(group.is_named, settings.inputs or known))]


def unread_groups(groups: Sequence[Group], settings: NetworkSettings) -> list[str]:
    return [group.name for group in groups if group not in chosen_groups(groups, settings)]


class _OwnEncoder(nn.Module):
    def __init__(self, make: EncoderClass, group: Group) -> None:
        super().__init__()
        self._group = group
        self.module, self.size = make_own(
            make, f"the encoder of {group.name}", group.shape, shape=group.shape
        )

    def forward(self, values: Tensor) -> Tensor:
        if self._group.is_image:
            values = channels_first(scaled(values, self._group), self._group)
        return call_own(self.module, values, self._group.shape)


class Encoder(nn.Module):
    """Each chosen group's features side by side, and then linear layers of `sizes`.

    A group passes through the user's encoder if it has one, through convolutions if it is an image, and
    otherwise as it is.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        conv_channels: Sequence[int],
        sizes: Sequence[int] = (),
        activation: Activation = "relu",
        activate_output: bool = True,
        pixels: PixelNormalizer | None = None,
        settings: NetworkSettings | None = None,
    ) -> None:
        super().__init__()
        settings, self._parts, width = settings or NetworkSettings(), list[tuple[slice, str | None]](), 0
        self.register_module("convolutions", None)  # those of an observation that is a single image
        chosen, own = chosen_groups(groups, settings), settings.encoders or {}
        for group in chosen:
            name, part = None, self._make_part(group, own.get(group.name), conv_channels, pixels)
            if part:
                name = (
                    "convolutions" if len(groups) == 1 and not own else f"of_{group.name.replace('.', ':')}"
                )
                self.add_module(name, part)
            self._parts.append((places(groups)[group.name], name))
            width += (part or group).size
        self._passes_all = len(chosen) == len(groups) and not any(name for _, name in self._parts)
        self.mlp = MLP([width, *sizes], activation, activate_output)
        self.size, self.is_identity = [width, *sizes][-1], self._passes_all and not sizes

    @staticmethod
    def _make_part(
        group: Group, own: EncoderClass | None, conv_channels: Sequence[int], pixels: PixelNormalizer | None
    ) -> _OwnEncoder | Convolutions | None:
        if own:
            require(not pixels, "standardize_pixels does not apply to an encoder of your own")
            return _OwnEncoder(own, group)
        return Convolutions(group, conv_channels, pixels) if group.is_image else None

    def forward(self, observation: Tensor) -> Tensor:
        if self._passes_all:
            return self.mlp.forward(observation)
        parts = [
            getattr(self, name)(observation[..., at]) if name else observation[..., at]
            for at, name in self._parts
        ]
        return self.mlp.forward(torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0])

    def init_orthogonal(self) -> None:
        self.mlp.init_orthogonal()
        for part in self.children():
            if isinstance(part, Convolutions):
                part.init_orthogonal()
