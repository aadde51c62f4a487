"""Drops the steps whose results are never read, and joins elementwise steps of one shape into loops."""

import math
from collections import Counter, defaultdict

from rollforge.modules.compile.tape.library import REGISTERS
from rollforge.modules.compile.tape.steps import REDUCTIONS, Buffer, Call, Lookup, Map, Step, View

_REACH = 12  # how many groups a step may move ahead of


class Group:
    """Maps that run as one loop, or a single step of another kind.

    Args:
        step: Its first step.
    """

    def __init__(self, step: Step) -> None:
        self.steps: list[Step] = []
        self.shape = step.result.shape if isinstance(step, Map) else None
        self.reads = _Views()
        self._writes = _Views()
        self._totals: set[View] = set()
        self._registers = 0
        self.add(step)

    def add(self, step: Step) -> None:
        self.steps.append(step)
        for view in step.reads:
            self._registers += view not in self.reads and view not in self._writes
            self.reads.add(view)
        if not isinstance(step, Call):
            self._registers += 1
            self._writes.add(step.result)
        if isinstance(step, Map) and step.operation in REDUCTIONS:
            self._totals.add(step.result)

    def must_precede(self, step: Map) -> bool:
        return isinstance(self.steps[0], Call) or bool(self._shared_with(step))

    def can_take(self, step: Map) -> bool:
        """A loop works tile by tile, so its steps may share only the very same views, and no total."""
        if self.shape != step.result.shape or self._registers + len(step.reads) >= REGISTERS:
            return False
        return all(own == other and own not in self._totals for own, other in self._shared_with(step))

    def _shared_with(self, step: Map) -> list[tuple[View, View]]:
        """Return the pairs of views that may overlap, and of which one is written."""
        pairs = [(own, view) for view in (*step.reads, step.result) for own in self._writes.overlapping(view)]
        return pairs + [(own, step.result) for own in self.reads.overlapping(step.result)]


class _Views:
    """A set of views, in which those that may overlap a given one are quickly found."""

    def __init__(self) -> None:
        self._families: dict[Buffer | None, set[View]] = defaultdict(set)

    def _family(self, view: View) -> set[View]:
        return self._families[view.buffer if view.buffer.is_scratch else None]

    def add(self, view: View) -> None:
        self._family(view).add(view)

    def __contains__(self, view: View) -> bool:
        return view in self._family(view)

    def overlapping(self, view: View) -> list[View]:
        return [own for own in self._family(view) if own.may_overlap(view)]


def fuse(steps: list[Step]) -> list[Group]:
    groups: list[Group] = []
    for step in _without_constants(_needed(steps)):
        if isinstance(step, Map):
            _place(step, groups)
        else:
            groups.append(Group(step))
    return groups


def _needed(steps: list[Step]) -> list[Step]:
    """PyTorch's operations may have other effects, and a lookup may find a bad index, so both always stay."""
    read: set[Buffer] = set()
    needed = []
    for step in reversed(steps):
        if isinstance(step, Call | Lookup) or step.result.buffer in read or not step.result.buffer.is_scratch:
            needed.append(step)
            read.update(view.buffer for view in step.reads)
    return needed[::-1]


def _without_constants(steps: list[Step]) -> list[Step]:
    """Make a constant of each single number that is written once, from a constant."""
    writes = Counter(
        x.buffer for step in steps for x in (step.reads if isinstance(step, Call) else [step.result])
    )
    others = []
    for step in steps:
        if isinstance(step, Map) and step.operation == "copy":
            target, source = step.result.buffer, step.reads[0].buffer
            is_number = target.size == source.size == step.result.dtype.itemsize
            is_constant = source.is_scratch and source.memory is not None
            if is_number and is_constant and target.is_scratch and writes[target] == 1:
                target.memory = source.memory
                continue
        others.append(step)
    return others


def _place(step: Map, groups: list[Group]) -> None:
    """Join the loop that the step waits for. Else go ahead of larger loops, which can then go on growing."""
    earliest = len(groups)
    while earliest > max(0, len(groups) - _REACH) and not groups[earliest - 1].must_precede(step):
        earliest -= 1
    size = math.prod(step.result.shape)
    larger = (index for index in range(earliest, len(groups)) if math.prod(groups[index].shape or ()) > size)
    latest = next(larger, len(groups))
    candidates = [earliest, latest] if earliest and groups[earliest - 1].must_precede(step) else [latest]
    for after in candidates:
        if after and groups[after - 1].can_take(step):
            groups[after - 1].add(step)
            return
    groups.insert(latest, Group(step))
