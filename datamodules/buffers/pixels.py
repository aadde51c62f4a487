"""Keeping the pixels of an observation as bytes, where they travel beside floats."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rollforge.envs.base import EnvSpec


class Packing:
    """Splits observations, [..., O], into the field `name` and, if they are mixed, the field `pixels`."""

    def __init__(self, spec: EnvSpec, name: str) -> None:
        pixels = sum(group.size for group in spec.groups if group.dtype == "uint8")  # they come last
        self.floats = spec.observation_size - pixels
        self.names = (name, "pixels") if pixels and self.floats else (name,)
        self.bytes = 4 * self.floats + pixels

    def pack(self, observation: Tensor) -> dict[str, Tensor]:
        if len(self.names) == 1:
            return {self.names[0]: observation}
        floats, pixels = observation.tensor_split([self.floats], dim=-1)
        return dict(zip(self.names, (floats, pixels.to(torch.uint8)), strict=True))

    def unpack(self, fields: Mapping[str, Tensor]) -> Tensor:
        parts = [fields[name] for name in self.names]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
