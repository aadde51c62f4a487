"""Operations of PyTorch, written in terms of simpler ones. The tape records those, and then fuses them.

A rule takes the operation's arguments. It raises `Unsupported` if it does not apply to them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rollforge.modules.compile.tape.writer import Unsupported, operations

Rule = Callable[..., Any]
Axes = list[int] | None

RULES: dict[Any, Rule] = {}

_FEW_ROWS = 32
_FEW_WEIGHTS = 2**13


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations(names), function))
        return function

    return register


def real_rule(names: str) -> Callable[[Rule], Rule]:
    """Register a rule for tensors that are all float32 or all float64, and whose type is not to change."""

    def register(function: Rule) -> Rule:
        @functools.wraps(function)
        def checked(*args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
            dtypes = {each.dtype for each in args if isinstance(each, Tensor)} | ({dtype} - {None})
            if dtypes not in ({torch.float32}, {torch.float64}) or not args[0].numel():
                raise Unsupported
            return function(*args, **kwargs)

        return rule(names)(checked)

    return register


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


@real_rule("add.Tensor")
def _add(x: Tensor, other: Any, alpha: float = 1) -> Tensor:
    _require(alpha != 1)
    return x + other * alpha  # type: ignore[no-any-return]


@real_rule("sub.Tensor")
def _sub(x: Tensor, other: Any, alpha: float = 1) -> Tensor:
    _require(alpha != 1)
    return x - other * alpha  # type: ignore[no-any-return]


@real_rule("rsub.Scalar rsub.Tensor")
def _rsub(x: Tensor, other: Any, alpha: float = 1) -> Tensor:
    _require(alpha == 1)
    return torch.sub(other if isinstance(other, Tensor) else x.new_full((), other), x)


@real_rule("reciprocal")
def _reciprocal(x: Tensor) -> Tensor:
    return x.new_ones(()) / x


@real_rule("rsqrt")
def _rsqrt(x: Tensor) -> Tensor:
    return x.sqrt().reciprocal()


@real_rule("pow.Tensor_Scalar")
def _power(x: Tensor, exponent: float) -> Tensor:
    _require(abs(exponent) in (0.5, 1, 2, 3))
    if exponent < 0:
        return x.pow(-exponent).reciprocal()
    return x.sqrt() if exponent == 0.5 else functools.reduce(torch.mul, [x] * int(exponent))


@real_rule("lerp.Scalar")
def _lerp(start: Tensor, end: Tensor, weight: float) -> Tensor:
    return start + weight * (end - start) if abs(weight) < 0.5 else end - (end - start) * (1 - weight)


@real_rule("addcmul")
def _addcmul(x: Tensor, left: Tensor, right: Tensor, value: float = 1) -> Tensor:
    return x + value * left * right


@real_rule("addcdiv")
def _addcdiv(x: Tensor, left: Tensor, right: Tensor, value: float = 1) -> Tensor:
    return x + value * left / right


@rule("clamp clamp.Tensor clamp_min clamp_min.Tensor")
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    for limit, choose in ((low, torch.maximum), (high, torch.minimum)):
        if limit is not None:
            dtype = torch.result_type(x, limit)
            _require(dtype == x.dtype and dtype != torch.uint8)
            x = choose(x, limit if isinstance(limit, Tensor) else x.new_full((), limit))
    return x


@rule("clamp_max clamp_max.Tensor")
def _clamp_max(x: Tensor, high: Any) -> Any:
    return _clamp(x, None, high)


@rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return torch.where(mask, x.new_empty(()).fill_(value), x)


@rule("mul.Tensor")
def _both(x: Tensor, other: Any) -> Tensor:
    _require(isinstance(other, Tensor) and x.dtype == other.dtype == torch.bool)
    return x.logical_and(other)


@rule("isnan")
def _isnan(x: Tensor) -> Tensor:
    return x != x


@rule("logical_not")
def _is_zero(x: Tensor) -> Tensor:
    return x == 0


@rule("bitwise_not")
def _not(x: Tensor) -> Tensor:
    _require(x.dtype == torch.bool)
    return x == 0


@real_rule("mean mean.dim")
def _mean(x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    total = x.sum(dim, keepdim)
    return total / (x.numel() // total.numel())


@real_rule("var.correction")
def _variance(x: Tensor, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    total = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    return total / max(0, x.numel() // total.numel() - (1 if correction is None else correction))


@real_rule("std.correction")
def _deviation(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return _variance(x, *args, **kwargs).sqrt()  # type: ignore[no-any-return]


@real_rule("linalg_vector_norm")
def _norm(x: Tensor, order: float = 2, dim: Axes = None, keepdim: bool = False) -> Tensor:
    _require(order == 2)
    return x.square().sum(dim, keepdim).sqrt()


@rule("any any.dim")
def _any(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    _require(x.dtype == torch.bool and x.numel())
    return x.amax(() if dim is None else dim, keepdim)


@rule("all all.dim")
def _all(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return ~_any(_not(x), dim, keepdim)  # type: ignore[no-any-return]


def _extreme(choose: Rule, x: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """Return the extreme values and their first places. A NaN counts as the most extreme."""
    _require(x.ndim and dim is not None)
    assert dim is not None
    size, values = x.shape[dim], choose(x, dim, True)
    places = torch.arange(size).view(size, *[1] * (x.ndim - 1 - dim % x.ndim))
    first = torch.where((x == values) | x.isnan(), places, places.new_full((), size)).amin(dim, keepdim)
    return values if keepdim else values.squeeze(dim), first


rule("max.dim")(functools.partial(_extreme, torch.amax))
rule("min.dim")(functools.partial(_extreme, torch.amin))
rule("argmax")(lambda *args: _extreme(torch.amax, *args)[1])
rule("argmin")(lambda *args: _extreme(torch.amin, *args)[1])


@real_rule("logsumexp")
def _logsumexp(x: Tensor, dim: list[int], keepdim: bool = False) -> Tensor:
    peak = x.amax(dim, True)
    peak = peak.masked_fill(peak.abs() == math.inf, 0)
    total = (x - peak).exp().sum(dim, keepdim)
    return total.log() + peak.reshape(total.shape)


@real_rule("mm bmm")
def _product(left: Tensor, right: Tensor) -> Tensor:
    """The kernel fills its vectors along the result's rows, and copies the right operand to that end."""
    rows, depth, columns = *left.shape[-2:], right.shape[-1]
    if depth == 1:
        return left * right
    if columns == 1:
        return (left * right.mT).sum(-1, keepdim=True)
    if rows == 1:
        return (left.mT * right).sum(-2, keepdim=True)
    _require(rows < min(_FEW_ROWS, columns) and right.stride(-1) != 1 and depth * columns > _FEW_WEIGHTS)
    return (right.mT @ left.mT).mT


@real_rule("addmm baddbmm")
def _affine(bias: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    _require(beta == alpha == 1)
    return left @ right + bias


@rule("cat")
def _concatenate(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    _require(len({part.ndim for part in parts}) == 1)
    shape, sizes = list(parts[0].shape), [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    result = torch.empty(shape, dtype=functools.reduce(torch.promote_types, (part.dtype for part in parts)))
    for place, part in zip(result.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return result


@rule("stack")
def _stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return torch.cat([part.unsqueeze(dim) for part in parts], dim)


@rule("roll")
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    _require(len(dims) == 1 and x.numel() and x.ndim)
    size = x.shape[dims[0]]
    return torch.cat(x.tensor_split([-shifts[0] % size], dims[0])[::-1], dims[0])


@real_rule("linalg_cross")
def _cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    return a.roll(-1, dim) * b.roll(1, dim) - a.roll(1, dim) * b.roll(-1, dim)


@rule("select_backward")
def _select_backward(grad: Tensor, shape: Sequence[int], dim: int, index: int) -> Tensor:
    result = grad.new_zeros(shape)
    result.select(dim, index).copy_(grad)
    return result


@rule("slice_backward")
def _slice_backward(grad: Tensor, shape: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    result = grad.new_zeros(shape)
    torch.ops.aten.slice(result, dim, start, end, step).copy_(grad)
    return result


@rule("scatter.value")
def _scatter_number(x: Tensor, dim: int, index: Tensor, value: float) -> Tensor:
    return x.scatter(dim, index, x.new_full((), value).expand(index.shape))


rule("scatter.src")(lambda x, *args: x.clone().scatter_(*args))
rule("scatter_add")(lambda x, *args: x.clone().scatter_add_(*args))
rule("index_put")(lambda x, *args: torch.ops.aten.index_put_(x.clone(), *args))
