"""What the CPU's tape and the GPU's capture share: real steps that are taken only to be watched."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import CompileError

Graph = Callable[[list[Tensor]], list[Tensor]]

HIDDEN_TENSOR = "it reads a tensor that is neither an argument, a parameter nor a buffer"
RANDOM_NUMBERS = "it draws random numbers, which must be passed in as arguments"


@contextlib.contextmanager
def trial(state: list[Tensor], device: torch.device) -> Iterator[None]:
    """Take steps that leave no trace in `state` or in the global generators.

    Other ranks never see them, since those may not be compiling now.
    """
    before = [tensor.detach().clone() for tensor in state]
    devices = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    try:
        with ranks.summing_by(lambda total: None), torch.random.fork_rng(**devices):
            yield
    except RuntimeError as error:
        raise CompileError(first_line(error)) from error
    finally:
        with torch.no_grad():
            for tensor, value in zip(state, before, strict=True):
                tensor.copy_(value)


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
