"""Agreement between ranks. On one rank, each of these does nothing."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from rollforge.common.errors import RollforgeError

T = TypeVar("T")

_sum_in_place: Callable[[Tensor], object] | None = None


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def sum_in_place(total: Tensor) -> None:
    """Add the other ranks' tensors to this one."""
    (_sum_in_place or dist.all_reduce)(total)


# A compiled update holds the GIL. With torch's own collective in it, a rank can wait for a lock whose
# holder, a Gloo thread, waits for the GIL. Called through Python, the all-reduce lets go of it.
@torch.library.custom_op("rollforge::all_reduce", mutates_args=())
def _all_reduce(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    sum_in_place(total)
    return total


_all_reduce.register_fake(lambda tensor: tensor.new_empty(tensor.shape))


@contextlib.contextmanager
def summing_by(function: Callable[[Tensor], object]) -> Iterator[None]:
    """Call `function` in place of each all-reduce, for a step that only this rank may be taking."""
    global _sum_in_place
    before, _sum_in_place = _sum_in_place, function
    try:
        yield
    finally:
        _sum_in_place = before


def sum_over_ranks(tensor: Tensor) -> Tensor:
    """Return the sum of every rank's tensor. It can be traced into a compiled update."""
    return tensor if world_size() == 1 else _all_reduce(tensor)


def mean_over_ranks(tensor: Tensor) -> Tensor:
    return tensor if world_size() == 1 else sum_over_ranks(tensor) / world_size()


def max_over_ranks(scalar: Tensor) -> Tensor:
    places = torch.arange(world_size(), device=scalar.device)
    return sum_over_ranks(torch.where(places == rank(), scalar, 0.0)).max()


def gather(value: T) -> list[T]:
    """Return every rank's value, in rank order. This is how per-rank state enters a checkpoint."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def own_share(values: list[T]) -> T | None:
    """Return this rank's entry of a stored `gather`, or None if the run had fewer ranks then."""
    return values[rank()] if rank() < len(values) else None


def cores_per_rank(ranks_on_this_machine: int) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // ranks_on_this_machine)


class SharedFailure(RollforgeError):
    """Every rank raises this at the same point of the run."""


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Raise on every rank if the block raises a `RollforgeError` on any. The block may wait for no rank."""
    message = ""
    try:
        yield
    except RollforgeError as error:
        if world_size() == 1:
            raise
        message = f"on rank {rank()}, {error}"
    if messages := [each for each in gather(message) if each]:
        raise SharedFailure(messages[0])
