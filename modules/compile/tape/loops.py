"""Turns a group of elementwise steps into a loop, with its order, its registers and its instructions."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from rollforge.modules.compile.tape.library import RANK, TILE
from rollforge.modules.compile.tape.steps import REDUCTIONS, Buffer, Map, View, constant


class Port(NamedTuple):
    """Ties a register to memory. Without a `transfer`, the memory itself serves as the register."""

    view: View
    register: int
    transfer: str | None


class Instruction(NamedTuple):
    operation: str
    dtype: torch.dtype
    result: int
    operands: tuple[int, ...]


class Loop(NamedTuple):
    """`native/tape.h` explains the fields."""

    shape: tuple[int, ...]
    tile: tuple[int, int]
    shared_axis: int
    registers: int
    inputs: list[Port]
    instructions: list[Instruction]
    outputs: list[Port]


def loops_of(maps: Sequence[Map], is_needed: Callable[[Buffer], bool]) -> Iterator[Loop]:
    """Yield the loops that start the reductions' totals, and then the one of `maps`.

    A result whose buffer is not needed afterwards stays in its register.
    """
    for step in maps:
        if step.operation in REDUCTIONS:
            total = step.result.along([axis for axis, stride in enumerate(step.result.strides) if stride])
            start = constant(_neutral(step.operation, total.dtype), total.dtype).broadcast(total.shape)
            yield _loop([Port(start, 0, "load")], [], [Port(total, 0, "store")])
    inputs, instructions, outputs = _number_values(maps, is_needed)
    if outputs:
        yield _loop(inputs, instructions, outputs)


def _neutral(reduction: str, dtype: torch.dtype) -> float:
    if reduction == "sum":
        return 0
    if dtype.is_floating_point or dtype == torch.bool:
        lowest, highest = (-math.inf, math.inf) if dtype.is_floating_point else (0, 1)
    else:
        lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return lowest if reduction == "amax" else highest


def _loop(inputs: list[Port], instructions: list[Instruction], outputs: list[Port]) -> Loop:
    written = {port.view for port in outputs}
    unmerged = [port.view for port in inputs + outputs]
    views = dict(zip(unmerged, merge_axes(unmerged), strict=True))
    shape = views[outputs[0].view].shape
    tile = min(shape[-2], max(1, TILE // shape[-1])), min(shape[-1], TILE)
    registers = _allocate(inputs, instructions, outputs)
    unplaced = {instruction.result for instruction in instructions}

    def is_contiguous(view: View) -> bool:
        rows, columns = views[view].strides[-2:]
        return (tile[1] == 1 or columns == 1) and (tile[0] == 1 or rows == tile[1])

    def port(view: View, value: int, transfer: str | None, in_place: bool) -> Port:
        return Port(views[view], registers[value], None if in_place and is_contiguous(view) else transfer)

    inputs = [port(*each, in_place=each.view not in written) for each in inputs]
    for index, each in enumerate(outputs):
        outputs[index] = port(*each, in_place=each.transfer == "store" and each.register in unplaced)
        if outputs[index].transfer is None:
            unplaced.remove(each.register)
    instructions = [
        each._replace(result=registers[each.result], operands=tuple(registers[x] for x in each.operands))
        for each in instructions
    ]
    count = max(registers.values()) + 1
    return Loop(shape, tile, _shared_axis(shape, tile, outputs), count, inputs, instructions, outputs)


def _number_values(
    maps: Sequence[Map], is_needed: Callable[[Buffer], bool]
) -> tuple[list[Port], list[Instruction], list[Port]]:
    """Give each distinct value a number, which stands in for its register. A copy is the same value."""
    inputs: list[Port] = []
    instructions: dict[tuple[str, tuple[int, ...]], Instruction] = {}
    outputs: dict[View, Port] = {}
    values: dict[View, int] = {}
    for operation, result, reads in maps:
        for view in reads:
            if view not in values:
                values[view] = len(inputs) + len(instructions)
                inputs.append(Port(view, values[view], "load"))
        operands = tuple(values[view] for view in reads)
        if operation in REDUCTIONS:
            outputs[result] = Port(result, operands[0], operation)
            continue
        if operation == "copy":
            values[result] = operands[0]
        else:
            new = Instruction(operation, reads[-1].dtype, len(inputs) + len(instructions), operands)
            values[result] = instructions.setdefault((operation, operands), new).result
        if is_needed(result.buffer):
            outputs[result] = Port(result, values[result], "store")
    return inputs, list(instructions.values()), list(outputs.values())


def _allocate(inputs: list[Port], instructions: list[Instruction], outputs: list[Port]) -> dict[int, int]:
    """Return each value's register. Those of ports are their own, and the others are reused."""
    ports = dict.fromkeys(port.register for port in inputs + outputs)
    registers = {value: register for register, value in enumerate(ports)}
    last_uses = {value: each for each in instructions for value in each.operands if value not in ports}
    count = len(registers)
    free: list[int] = []
    for instruction in instructions:
        if instruction.result not in registers:
            if not free:
                free.append(count)
                count += 1
            registers[instruction.result] = free.pop()
        free += [registers[x] for x in dict.fromkeys(instruction.operands) if last_uses.get(x) is instruction]
    return registers


def merge_axes(views: Sequence[View], reorder: bool = True) -> list[View]:
    """Return views of one shape with `RANK` axes each, of which as few as possible are longer than 1.

    With `reorder`, the axes with the shortest strides come last.
    """
    axes = [
        (size, strides) for size, *strides in zip(views[0].shape, *(x.strides for x in views), strict=True)
    ]
    if reorder:
        axes.sort(key=lambda axis: -sum(axis[1]))
    merged: list[tuple[int, list[int]]] = []
    for size, strides in axes:
        if merged and merged[-1][1] == [size * stride for stride in strides]:
            merged[-1] = (merged[-1][0] * size, strides)
        elif size > 1:
            merged.append((size, strides))
    merged = [(1, [0] * len(views))] * (RANK - len(merged)) + merged
    shape = tuple(size for size, _ in merged)
    return [
        view._replace(shape=shape, strides=tuple(strides[index] for _, strides in merged))
        for index, view in enumerate(views)
    ]


def _shared_axis(shape: tuple[int, ...], tile: tuple[int, int], outputs: list[Port]) -> int:
    """Return the first axis that has several tiles, all of which write to different places, or else -1."""
    for axis, step in enumerate([1] * (RANK - 2) + list(tile)):
        if shape[axis] > step and all(port.view.strides[axis] for port in outputs):
            return axis
    return -1
