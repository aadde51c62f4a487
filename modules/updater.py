"""Runs one gradient step, eagerly or as a compiled graph, and averages its metrics."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from rollforge.common.errors import log
from rollforge.common.meter import Meter
from rollforge.modules.compiler import CompileError, Graph, compile_graph

Update = Callable[..., dict[str, Tensor]]
Names = tuple[str, ...]


class Updater:
    """Calls `update(**tensors)`: plain autograd code that steps `Adam` and returns scalar metrics.

    To be compiled, `update` must depend on nothing but its arguments and `state`, change `state`
    only in place, draw no random numbers and never branch on a tensor's value. Python numbers are
    baked in. It is compiled once for each combination of argument shapes.

    Args:
        update: The gradient step.
        state: Returns every other tensor that the step reads or writes.
        compiled: False runs `update` as it is.
    """

    def __init__(self, update: Update, state: Callable[[], Iterable[Tensor]], compiled: bool) -> None:
        self._update, self._state, self.compiled = update, state, compiled
        self._graphs: dict[Any, tuple[Graph, Names]] = {}
        self._names: Names = ()
        self._metrics: dict[Names, list[Tensor]] = defaultdict(list)

    def __call__(self, **tensors: Tensor) -> None:
        if self.compiled and (found := self._graph_for(tensors)):
            graph, names = found
            self._metrics[names].append(graph([tensor.contiguous() for tensor in tensors.values()]))
        else:
            metrics = self._run(tensors)
            self._metrics[self._names].append(metrics)

    def _run(self, tensors: dict[str, Tensor]) -> Tensor:
        with torch.enable_grad():
            metrics = self._update(**tensors)
        self._names = tuple(metrics)
        return torch.stack([value.detach().float() for value in metrics.values()])

    def _graph_for(self, tensors: dict[str, Tensor]) -> tuple[Graph, Names] | None:
        signature = (*tensors, *(tensor.shape for tensor in tensors.values()))
        if signature not in self._graphs:
            names = list(tensors)
            try:
                graph = compile_graph(
                    lambda arguments: self._run(dict(zip(names, arguments, strict=True))),
                    state=list(dict.fromkeys(self._state())),
                    arguments=[
                        tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors.values()
                    ],
                )
            except CompileError as error:
                log.info(f"The update runs eagerly, since it could not be compiled: {error}")
                self.compiled = False
                return None
            self._graphs[signature] = graph, self._names
        return self._graphs[signature]

    def drain(self) -> tuple[dict[str, float], int]:
        """Return the mean metrics since the last call, and how many steps they cover."""
        meter, count = Meter(), 0
        for names, steps in self._metrics.items():
            meter.add(dict(zip(names, torch.stack(steps).mean(0).tolist(), strict=True)), len(steps))
            count += len(steps)
        self._metrics.clear()
        return meter.means(), count
