"""Recurrent layers. `N` sequences of `T` steps.

A state is [N, 2, size] for an LSTM, and [N, 1, size] for a GRU.
"""

import torch
from torch import Tensor, nn

MEMORIES = {"gru": nn.GRU, "lstm": nn.LSTM}


def state_shape(layer: nn.RNNBase) -> tuple[int, int]:
    return 1 + isinstance(layer, nn.LSTM), layer.hidden_size


def remember(
    layer: nn.RNNBase, inputs: Tensor, state: Tensor, is_first: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the outputs, [N, T, size], and the last state. The state is cleared wherever `is_first`."""
    # Autocast would run cuDNN's layers in float16, with no loss scaling, and oneDNN's not at all on AVX2.
    with torch.autocast(inputs.device.type, enabled=False):
        inputs = inputs.float()
        if is_first is None and inputs.shape[1] > 1:
            return _all_at_once(layer, inputs, state)
        outputs = []
        for t, step in enumerate(inputs.unbind(1)):  # unlike the whole layer, its cell can be compiled
            state = _one_step(layer, step, state if is_first is None else state * ~is_first[:, t, None, None])
            outputs.append(state[:, 0])
        return torch.stack(outputs, dim=1), state


def _one_step(layer: nn.RNNBase, inputs: Tensor, state: Tensor) -> Tensor:
    if isinstance(layer, nn.LSTM):
        return torch.stack(torch.lstm_cell(inputs, state.unbind(1), *layer.parameters()), dim=1)
    return torch.gru_cell(inputs, state[:, 0], *layer.parameters())[:, None]


def _all_at_once(layer: nn.RNNBase, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    before = state.transpose(0, 1).contiguous()
    if isinstance(layer, nn.LSTM):
        outputs, after = layer(inputs, tuple(before.split(1)))
        return outputs, torch.cat(after).transpose(0, 1)
    outputs, hidden = layer(inputs, before)
    return outputs, hidden.transpose(0, 1)
