"""PyTorch's Python functions that a recording must catch before they become operations."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from rollforge.modules.compile.tape.replay import leaves

READS_VALUES = (
    "Python reads the values of a tensor, in {}. Use torch.where for a branch, and log the tensor itself"
)

_EXPORTS = (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__)
_IMPORTS = (torch.tensor, torch.as_tensor, Tensor.new_tensor)


class FunctionWatcher(TorchFunctionMode):
    """Notices the ways from a tensor's values to Python that are no operations, such as `numpy`.

    Args:
        refuse: Is told of each.
    """

    def __init__(self, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        lists = [each for each in args if isinstance(each, list | tuple)] if function in _IMPORTS else []
        if function in _EXPORTS or any(isinstance(each, Tensor) for each in leaves(lists)):
            self._refuse(READS_VALUES.format(function.__name__))
        return _STAND_INS.get(function, function)(*args, **kwargs or {})


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """PyTorch's own reads the values, to check their range. Here `scatter` does that."""
    if num_classes < 0:
        return torch.nn.functional.one_hot(input)
    return input.new_zeros((*input.shape, num_classes)).scatter(-1, input[..., None], 1)


def _lstm(*args: Any) -> Any:
    """Without oneDNN, an LSTM is one product for all inputs and one for each step, which the library runs."""
    was_enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        return torch.lstm(*args)
    finally:
        torch.backends.mkldnn.enabled = was_enabled


_STAND_INS: dict[Any, Callable[..., Any]] = {torch.nn.functional.one_hot: _one_hot, torch.lstm: _lstm}
