"""A tensor that behaves as a NumPy array does, so that the tape can record terms that are written in NumPy.

It knows only operations whose meaning it can repeat, with NumPy's own dtypes. Any other is refused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

_DTYPES = {np.dtype(name): getattr(torch, name) for name in ("bool", "int32", "int64", "float32", "float64")}
_NUMPY_DTYPES = {theirs: own for own, theirs in _DTYPES.items()}
_SAME_NAMES = """add subtract multiply divide negative absolute square sqrt exp expm1 log log1p tanh sin cos
    arcsin arccos arctan arctan2 floor ceil maximum minimum isnan isfinite less less_equal greater
    greater_equal not_equal bitwise_and bitwise_or bitwise_xor logical_and logical_or
    logical_xor logical_not"""
_UFUNCS: dict[Any, Callable[..., Tensor]] = {getattr(np, x): getattr(torch, x) for x in _SAME_NAMES.split()}
_UFUNCS |= {np.equal: torch.eq, np.invert: torch.bitwise_not, np.power: torch.pow}

Axes = int | tuple[int, ...] | None


class Untraceable(BaseException):
    """It is no `Exception`, or a term that catches those would be recorded on its other branch."""


def refuse(what: str) -> NoReturn:
    raise Untraceable(f"a term uses {what}")


def tensor_of(values: Any, dtype: Any = None) -> Tensor:
    """Return a traced array's tensor. Anything else becomes a constant."""
    tensor = values.tensor if isinstance(values, Traced) else torch.tensor(np.array(values, dtype))
    return tensor if dtype is None else tensor.to(_DTYPES[np.dtype(dtype)])


def _common(*parts: Any) -> list[Tensor]:
    dtype = np.result_type(*(x if type(x) in (bool, int, float) else _dtype_of(x) for x in parts))
    return [tensor_of(part, dtype) for part in parts]


def _dtype_of(values: Any) -> Any:
    return values.dtype if isinstance(values, Traced) else np.asarray(values).dtype


def _product(left: Tensor, right: Tensor) -> Tensor:
    """The tape's own matrix products are float32, and a term's are small."""
    if right.ndim == 1:
        return (left * right).sum(-1, dtype=left.dtype)
    if left.ndim == 1:
        return _product(right.mT, left)
    return (left[..., None] * right[..., None, :, :]).sum(-2, dtype=left.dtype)


def _reduction(name: str, reduce: Callable[..., Tensor]) -> Callable[..., "Traced"]:
    def method(self: "Traced", axis: Axes = None, *, keepdims: bool = False) -> "Traced":
        if 0 in self.shape:
            return Traced(tensor_of(getattr(np.empty(self.shape, self.dtype), name)(axis, keepdims=keepdims)))
        axes = tuple(range(self.ndim)) if axis is None else axis
        values = tensor_of(self, getattr(np.ones(1, self.dtype), name)().dtype)
        return Traced(values.clone() if axes == () else reduce(values, axes, keepdims))

    return method


class Traced(NDArrayOperatorsMixin):
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)
        self.ndim = tensor.ndim
        self.dtype = _NUMPY_DTYPES[tensor.dtype]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        if method != "__call__" or options or not (ufunc in _UFUNCS or ufunc is np.matmul):
            refuse(f"numpy.{ufunc.__name__}")
        kinds = [type(x) if type(x) in (int, float) else _dtype_of(x) for x in inputs]
        operands: list[Any] = list(map(tensor_of, inputs, ufunc.resolve_dtypes((*kinds, None))))
        if ufunc is np.power and type(inputs[1]) in (int, float) and operands[0].is_floating_point():
            operands[1] = inputs[1]  # the tape writes the usual powers as products
        result = Traced(_UFUNCS.get(ufunc, _product)(*operands))
        if out is None:
            return result
        if not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            refuse("a cast that NumPy forbids")
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in _FUNCTIONS:
            refuse(f"numpy.{function.__name__}")
        return _FUNCTIONS[function](*args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse("an array's values in Python, as for a branch or as an index")

    __bool__ = __float__ = __int__ = __index__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        refuse(f"an array's {name}")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "Traced":
        part = self.tensor[_tensor_index(index)]
        return Traced(part if part.ndim else part.clone())

    def __setitem__(self, index: Any, values: Any) -> None:
        self.tensor[_tensor_index(index)] = tensor_of(values, self.dtype).clone()

    @property
    def mT(self) -> "Traced":
        return Traced(self.tensor.mT)

    def astype(self, dtype: Any) -> "Traced":
        return Traced(tensor_of(self, dtype).clone())

    def copy(self) -> "Traced":
        return Traced(self.tensor.clone())

    def reshape(self, *shape: Any) -> "Traced":
        return Traced(self.tensor.reshape(*shape))

    def take(self, indices: Any, axis: int) -> "Traced":
        return self[(*[slice(None)] * range(self.ndim)[axis], Traced(tensor_of(indices, int)))].copy()

    def clip(self, min: Any = None, max: Any = None) -> Any:
        above = self.copy() if min is None else np.maximum(self, min)
        return above if max is None else np.minimum(above, max)

    sum = _reduction("sum", torch.sum)
    mean = _reduction("mean", torch.mean)
    min = _reduction("min", torch.amin)
    max = _reduction("max", torch.amax)
    all = _reduction("all", torch.amin)
    any = _reduction("any", torch.amax)


def _tensor_index(index: Any) -> tuple[Any, ...]:
    parts = index if isinstance(index, tuple) else (index,)
    picks = [x for x in parts if not (isinstance(x, slice) or x is None or x is ...)]
    if all(type(x) is int or isinstance(x, np.integer) for x in picks):
        return tuple(int(x) if isinstance(x, np.integer) else x for x in parts)
    if len(picks) > 1:  # NumPy and PyTorch order the result's axes differently
        refuse("an index array beside another index")
    return tuple(tensor_of(x) if x is picks[0] else x for x in parts)


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Traced:
    return Traced(torch.cat(_common(*parts), axis))


def _stack(parts: Sequence[Any], axis: int = 0) -> Traced:
    return Traced(torch.stack(_common(*parts), axis))


def _where(condition: Any, chosen: Any, other: Any) -> Traced:
    chosen, other = _common(chosen, other)
    return Traced(torch.where(tensor_of(condition, bool), chosen, other))


def _norm(x: Traced, *, axis: int, keepdims: bool = False) -> Any:
    return np.sqrt(np.square(1.0 * x).sum(axis, keepdims=keepdims))


def _cross(left: Any, right: Any) -> Traced:
    a, b = _common(left, right)
    if not a.shape[-1] == b.shape[-1] == 3:
        refuse("a cross product outside of three dimensions")
    return Traced(torch.linalg.cross(*torch.broadcast_tensors(a, b)))


def _method(name: str, values: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(values if isinstance(values, Traced) else Traced(tensor_of(values)), name)(*args, **kwargs)


_METHODS = ("astype", "copy", "reshape", "take", "clip", "sum", "mean", "min", "max", "all", "any")
_FUNCTIONS: dict[Any, Callable[..., Any]] = {getattr(np, x): functools.partial(_method, x) for x in _METHODS}
_FUNCTIONS |= {np.amin: Traced.min, np.amax: Traced.max, np.cross: _cross, np.linalg.cross: _cross}
_FUNCTIONS |= {np.concatenate: _concatenate, np.stack: _stack, np.where: _where}
_FUNCTIONS |= {np.linalg.norm: _norm, np.linalg.vector_norm: _norm}
