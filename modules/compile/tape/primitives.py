"""Writes down those operations of PyTorch for which the library has a kernel.

Each function takes an operation's result and arguments. It raises `Unsupported` to leave it to PyTorch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rollforge.modules.compile.tape.steps import Lookup, Product, View
from rollforge.modules.compile.tape.writer import Unsupported, Writer, operations

PRIMITIVES: dict[Any, Callable[..., None]] = {}

_LARGEST_OPERAND = 2**20  # entries. Beyond them, it does not stay in the cache, and MKL's blocking wins.


def _primitive(names: str, *given: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(write: Callable[..., None]) -> Callable[..., None]:
        PRIMITIVES.update(dict.fromkeys(operations(names), functools.partial(write, *given)))
        return write

    return register


def _elementwise(name: str, tape: Writer, result: Tensor, *operands: Any, **options: Any) -> None:
    if options not in ({}, {"alpha": 1}):
        raise Unsupported
    tape.compute(name, result, operands, result.dtype)


def _comparison(name: str, order: int, tape: Writer, result: Tensor, left: Tensor, right: Any) -> None:
    dtype = torch.result_type(left, right)
    if dtype in (torch.uint8, torch.bfloat16) and not isinstance(right, Tensor):
        raise Unsupported  # the number may not fit
    tape.compute(name, result, (left, right)[::order], dtype)


def _logical(name: str, tape: Writer, result: Tensor, *operands: Tensor) -> None:
    tape.compute(name, result, operands, torch.bool)


for _name in [
    "neg",
    "abs",
    "sign",
    "sqrt",
    "floor",
    "ceil",
    "round",
    "sin",
    "cos",
    "asin",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "maximum",
    "minimum",
]:
    _primitive(_name, _name)(_elementwise)
for _name in ("add", "sub", "mul", "div", "bitwise_and", "bitwise_or"):
    _primitive(f"{_name}.Tensor {_name}.Scalar", _name)(_elementwise)
for _name in ("eq", "ne", "lt", "le"):
    _primitive(f"{_name}.Tensor {_name}.Scalar", _name, 1)(_comparison)
_primitive("gt.Tensor gt.Scalar", "lt", -1)(_comparison)
_primitive("ge.Tensor ge.Scalar", "le", -1)(_comparison)
_primitive("logical_and", "bitwise_and")(_logical)
_primitive("logical_or", "bitwise_or")(_logical)
_primitive("logical_xor", "ne")(_logical)
_primitive("sgn", "sign")(_elementwise)
_primitive("threshold_backward", "threshold_backward")(_elementwise)
_primitive("where.self", "where")(_elementwise)


@_primitive("remainder.Scalar")
def _remainder(tape: Writer, result: Tensor, x: Tensor, divisor: float) -> None:
    if divisor <= 0:
        raise Unsupported
    _elementwise("remainder", tape, result, x, divisor)


@_primitive("clone _to_copy lift_fresh_copy")
def _clone(tape: Writer, result: Tensor, source: Tensor, **layout: Any) -> None:
    tape.copy(tape.view(result), source)


@_primitive("copy_ fill_.Scalar fill_.Tensor")
def _overwrite(tape: Writer, result: Tensor, target: Tensor, source: Any, non_blocking: bool = False) -> None:
    tape.copy(tape.view(target), source)


@_primitive("zeros zeros_like new_zeros zero_", 0)
@_primitive("ones ones_like new_ones", 1)
def _fill_with(value: int, tape: Writer, result: Tensor, *shape: Any, **layout: Any) -> None:
    tape.copy(tape.view(result), value)


@_primitive("full full_like new_full scalar_tensor")
def _fill(tape: Writer, result: Tensor, *shape_and_value: Any, **layout: Any) -> None:
    tape.copy(tape.view(result), shape_and_value[-1])


@_primitive("empty.memory_format empty_like empty_strided new_empty new_empty_strided")
def _allocate(tape: Writer, result: Tensor, *shape: Any, **layout: Any) -> None:
    tape.view(result)


@_primitive("arange arange.start arange.start_step eye linspace")
def _keep(tape: Writer, result: Tensor, *numbers: Any, **layout: Any) -> None:
    tape.keep(result)


@_primitive("sum sum.dim_IntList", "sum")
@_primitive("amax max", "amax")
@_primitive("amin min", "amin")
def _reduce(
    name: str,
    tape: Writer,
    result: Tensor,
    x: Tensor,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    dtype: torch.dtype | None = None,
) -> None:
    reduced = {axis % x.ndim for axis in dim} if dim and x.ndim else set(range(x.ndim))
    target = tape.view(result)
    kept = [axis for axis in range(x.ndim) if keepdim or axis not in reduced]
    strides = dict(zip(kept, target.strides, strict=True)) | dict.fromkeys(reduced, 0)
    spread = target._replace(shape=tuple(x.shape), strides=tuple(strides[axis] for axis in range(x.ndim)))
    tape.reduce(name, spread, x)


@_primitive("mm bmm")
def _multiply(tape: Writer, result: Tensor, left: Tensor, right: Tensor) -> None:
    for x in (left, right):
        if x.dtype != torch.float32 or not x.numel() or x.shape[-2] * x.shape[-1] > _LARGEST_OPERAND:
            raise Unsupported
    count = len(result) if result.ndim == 3 else 1
    views = [tape.view(x).broadcast((count, *x.shape[-2:])) for x in (result, left, right)]
    tape.steps.append(Product(views[0], (views[1], views[2])))


def _look_up(
    transfer: str, tape: Writer, dense: Tensor, table: Tensor, axis: int, index: Tensor, wraps: bool = False
) -> None:
    """Index `table` along `axis`. The index has as many axes as `dense`, and so has `table`."""
    if index.dtype != torch.int64 or not (table.numel() and table.ndim == index.ndim == dense.ndim > 0):
        raise Unsupported
    strides = list(table.stride())
    strides[axis] = 0
    places = tape.view(table)._replace(shape=tuple(dense.shape), strides=tuple(strides))
    _append_lookup(transfer, tape, tape.view(dense), places, tape.view(index), table, axis, wraps)


def _append_lookup(
    transfer: str, tape: Writer, dense: View, places: View, index: View, table: Tensor, axis: int, wraps: bool
) -> None:
    size = table.shape[axis]
    lowest = -size if wraps else 0
    tape.look_up(
        Lookup(transfer, dense, places, index.broadcast(dense.shape), size, table.stride(axis), lowest)
    )


@_primitive("gather")
def _gather(
    tape: Writer, result: Tensor, table: Tensor, dim: int, index: Tensor, sparse_grad: bool = False
) -> None:
    _look_up("load", tape, result, table, dim, index)


@_primitive("scatter_.src", "store")
@_primitive("scatter_add_", "sum")
def _scatter(
    transfer: str, tape: Writer, result: Tensor, table: Tensor, dim: int, index: Tensor, source: Tensor
) -> None:
    if source.shape != index.shape:
        raise Unsupported
    _look_up(transfer, tape, source, table, dim, index)


def _index_one_axis(
    transfer: str, tape: Writer, dense: View, table: Tensor, axis: int, index: Tensor, wraps: bool
) -> None:
    """The axes of `index` take the place of `axis` of `table`."""
    if index.dtype != torch.int64 or not (table.numel() and table.ndim):
        raise Unsupported
    shape = (*table.shape[:axis], *index.shape, *table.shape[axis + 1 :])
    if len(dense.shape) > len(shape):
        raise Unsupported
    before, after = table.stride()[:axis], table.stride()[axis + 1 :]
    places = tape.view(table)._replace(shape=shape, strides=(*before, *[0] * index.ndim, *after))
    indices = tape.view(index[(..., *[None] * len(after))])
    _append_lookup(transfer, tape, dense.broadcast(shape), places, indices, table, axis, wraps)


def _only_index(indices: Sequence[Tensor | None]) -> tuple[int, Tensor]:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) != 1:
        raise Unsupported
    return given[0]


@_primitive("index.Tensor")
def _index(tape: Writer, result: Tensor, table: Tensor, indices: Sequence[Tensor | None]) -> None:
    _index_one_axis("load", tape, tape.view(result), table, *_only_index(indices), wraps=True)


@_primitive("index_select")
def _index_select(tape: Writer, result: Tensor, table: Tensor, dim: int, index: Tensor) -> None:
    _index_one_axis("load", tape, tape.view(result), table, dim % max(table.ndim, 1), index, wraps=False)


@_primitive("index_put_")
def _index_put(
    tape: Writer,
    result: Tensor,
    table: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> None:
    axis, index = _only_index(indices)
    _index_one_axis("sum" if accumulate else "store", tape, tape.view(values), table, axis, index, wraps=True)
