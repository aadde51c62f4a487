"""Runs one gradient step, eagerly or as a compiled graph, and averages its metrics."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from rollforge.common.errors import log
from rollforge.modules.compiler import CompileError, Graph, compile_graph

Update = Callable[..., dict[str, Tensor]]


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
        self._graphs: dict[Any, Graph] = {}
        self._names: list[str] = []
        self._metrics: list[Tensor] = []

    def __call__(self, **tensors: Tensor) -> None:
        graph = self._graph_for(tensors) if self.compiled else None
        if graph:
            self._metrics.append(graph([tensor.contiguous() for tensor in tensors.values()]))
        else:
            self._metrics.append(self._run(tensors))

    def _run(self, tensors: dict[str, Tensor]) -> Tensor:
        with torch.enable_grad():
            metrics = self._update(**tensors)
        self._names = list(metrics)
        return torch.stack([value.detach().float() for value in metrics.values()])

    def _graph_for(self, tensors: dict[str, Tensor]) -> Graph | None:
        signature = (*tensors, *(tensor.shape for tensor in tensors.values()))
        if signature not in self._graphs:
            names = list(tensors)
            try:
                self._graphs[signature] = compile_graph(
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
        return self._graphs[signature]

    def drain(self) -> tuple[dict[str, float], int]:
        """Return the mean metrics since the last call, and how many steps they cover."""
        metrics, self._metrics = self._metrics, []
        if not metrics:
            return {}, 0
        return dict(zip(self._names, torch.stack(metrics).mean(0).tolist(), strict=True)), len(metrics)
