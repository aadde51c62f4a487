"""Getting random numbers and data onto a device, without making the host wait for it."""

import functools
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

CPU = torch.device("cpu")


@functools.cache
def generator_on(device: torch.device) -> torch.Generator:
    return torch.Generator(device)


def drawn_on(device: torch.device, generator: torch.Generator) -> dict[str, Any]:
    """Return the keywords for one draw, as in `torch.randn(shape, **drawn_on(device, generator))`.

    A device's generator is seeded afresh from `generator`, which is on the host. So the host's holds all
    of the state, and a checkpoint resumes on any device.
    """
    if device.type != "cpu":
        generator = generator_on(device).manual_seed(int(torch.randint(2**62, (), generator=generator)))
    return {"generator": generator, "device": device}


def upload(values: Any, device: torch.device) -> Tensor:
    """Return an array or a tensor on `device`. The copy joins the device's queue, and is not waited for."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else torch.as_tensor(values)
    if tensor.is_cpu and device == CPU:  # acting is so short that even an idle move shows
        return tensor
    if not tensor.is_cpu or device.type == "cpu":
        return tensor.to(device)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def batch_on(batch: TensorDict, device: torch.device) -> TensorDict:
    """Return a batch with every field uploaded to `device`."""
    return batch if device.type == "cpu" else batch.apply(lambda values: upload(values, device), device=None)


def for_saving(tensor: Tensor) -> Tensor:
    """Return a slice on the host with a storage of just its own size. One on the host is not copied."""
    return torch.from_numpy(tensor.numpy(force=True))
