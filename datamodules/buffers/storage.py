"""Storage for the fields of a replay, with pixels kept as bytes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rollforge.common.devices import CPU, for_saving
from rollforge.envs.base import EnvSpec


class Columns(dict[str, Tensor]):
    """One tensor of [*shape, ...] for each field. A field is all zeros until it is written."""

    def __init__(self, *shape: int, device: torch.device = CPU) -> None:
        super().__init__()
        self.shape, self.device = shape, device

    def column(self, name: str, entry_shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        if name not in self:
            shape = (*self.shape, *entry_shape)
            if self.device.type == "cpu":  # unlike torch's zeros, NumPy's take no memory until they are used
                self[name] = torch.from_numpy(np.zeros(shape, f"i{dtype.itemsize}")).view(dtype)
            else:
                self[name] = torch.zeros(shape, dtype=dtype, device=self.device)
        return self[name]

    def write(self, index: Any, fields: Mapping[str, Tensor], axes: int = 1) -> None:
        """Put each field's values at `index`. Their first `axes` axes are those that `index` selects."""
        for name, values in fields.items():
            self.column(name, values.shape[axes:], values.dtype)[index] = values.to(self.device)

    def saved(self, filled: int) -> dict[str, Tensor]:
        """Return the first rows of each field for a checkpoint, without doubling the host's memory."""
        return {name: for_saving(values[:filled]) for name, values in self.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, values in saved.items():
            self.write(slice(len(values)), {name: values}, len(self.shape))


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
