"""Rules for activations, normalisation and losses, and their gradients. `rules.py` says what a rule is."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rollforge.modules.compile.tape.rules import real_rule, rule
from rollforge.modules.compile.tape.writer import Unsupported

_NO_REDUCTION = 0
_MEAN = 1


@rule("relu")
def _relu(x: Tensor) -> Tensor:
    return x.clamp(min=0)


@real_rule("tanh_backward")
def _tanh_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y * y)


@real_rule("sigmoid")
def _sigmoid(x: Tensor) -> Tensor:
    return ((-x).exp() + 1).reciprocal()


@real_rule("sigmoid_backward")
def _sigmoid_backward(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y) * y


@real_rule("silu")
def _silu(x: Tensor) -> Tensor:
    return x / ((-x).exp() + 1)


@real_rule("silu_backward")
def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


@real_rule("elu")
def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if not alpha == scale == input_scale == 1:
        raise Unsupported
    return x.clamp(min=0) + x.clamp(max=0).expm1()


@real_rule("elu_backward")
def _elu_backward(
    grad: Tensor, alpha: float, scale: float, input_scale: float, is_result: bool, x: Tensor
) -> Tensor:
    if not alpha == scale == input_scale == 1:
        raise Unsupported
    return grad * (x.clamp(max=0) + 1 if is_result else x.clamp(max=0).exp())


@real_rule("leaky_relu")
def _leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return torch.where(x > 0, x, x * slope)


@real_rule("leaky_relu_backward")
def _leaky_relu_backward(grad: Tensor, x: Tensor, slope: float, is_result: bool) -> Tensor:
    return torch.where(x > 0, grad, grad * slope)


@real_rule("softplus")
def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > threshold, x, scaled.exp().log1p() / beta)


@real_rule("softplus_backward")
def _softplus_backward(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = x * beta
    return torch.where(scaled > threshold, grad, grad * scaled.sigmoid())


@real_rule("_softmax")
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    weights = (x - x.amax(dim, True)).exp()
    return weights / weights.sum(dim, True)


@real_rule("_softmax_backward_data")
def _softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return y * (grad - (grad * y).sum(dim, True))


@real_rule("_log_softmax")
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


@real_rule("_log_softmax_backward_data")
def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    total = grad.sum(dim, True)
    return grad - y.exp() * total


@real_rule("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: Sequence[int], gain: Tensor | None, offset: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    first = x
    for axis in axes:
        first = first.narrow(axis, 0, 1)
    mean = first + (x - first).mean(axes, True)  # exact if all are equal, where `scale` is at its largest
    scale = ((x - mean).square().mean(axes, True) + eps).rsqrt()
    y = (x - mean) * scale
    y = y if gain is None else y * gain
    return y if offset is None else y + offset, mean, scale


@real_rule("native_layer_norm_backward")
def _layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    gain: Tensor | None,
    offset: Tensor | None,
    is_wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    y = (x - mean) * scale
    of_y = grad if gain is None else grad * gain
    of_gain, of_offset = (grad * y).sum_to_size(shape), grad.sum_to_size(shape)
    shift, slope = of_y.mean(axes, True), (of_y * y).mean(axes, True)
    return (of_y - shift - y * slope) * scale, of_gain, of_offset


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == _NO_REDUCTION:
        return losses
    return losses.mean() if reduction == _MEAN else losses.sum()


@real_rule("mse_loss")
def _mse(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((x - target).square(), reduction)


@real_rule("mse_loss_backward")
def _mse_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return (x - target) * (2 / x.numel() if reduction == _MEAN else 2) * grad


@real_rule("huber_loss")
def _huber(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1) -> Tensor:
    error = (x - target).abs()
    near = error.clamp(max=delta)
    return _reduced(near * (error - 0.5 * near), reduction)


@real_rule("huber_loss_backward")
def _huber_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return (x - target).clamp(-delta, delta) * (1 / x.numel() if reduction == _MEAN else 1) * grad
