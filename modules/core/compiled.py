"""A function of tensors that runs eagerly, or as one native call."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from rollforge.common.errors import log
from rollforge.envs.base import Array
from rollforge.modules.core.compiler import CompileError, Graph, compile_graph

Key = TypeVar("Key")


class Compiled(Generic[Key]):
    """Calls `function(**tensors)`, which returns a dict of tensors.

    To be compiled, it must depend on nothing but its arguments and `state`, change `state` only in
    place, draw no random numbers and never branch on a tensor's value. Python numbers are baked in.
    It is compiled once for each combination of argument shapes.

    Args:
        name: What messages call it.
        function: It may take gradients and step `Adam`.
        state: Returns every other tensor that it reads or writes.
        enabled: False runs it as it is. So does a failure to compile, with a notice.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., dict[Key, Tensor]],
        state: Callable[[], Iterable[Tensor]],
        enabled: bool,
    ) -> None:
        self._name, self._function, self._state, self.enabled = name, function, state, enabled
        self.graphs: dict[Any, tuple[Graph, list[Key]]] = {}

    def __call__(self, **tensors: Tensor) -> dict[Key, Tensor]:
        signature = (*tensors, *[tensor.shape for tensor in tensors.values()])
        if self.enabled and signature not in self.graphs:
            try:
                self.graphs[signature] = self._compile(tensors)
            except CompileError as error:
                log.info(f"The {self._name} runs eagerly, since it could not be compiled: {error}")
                self.enabled = False
        if not self.enabled:
            return self._function(**tensors)
        graph, keys = self.graphs[signature]
        return dict(zip(keys, graph([tensor.contiguous() for tensor in tensors.values()]), strict=True))

    def on_host(self, device: torch.device, **tensors: Tensor) -> dict[Key, Array]:
        """Run on `device`, from CPU tensors to arrays. Acting is so short that even an idle move shows."""
        if device.type == "cpu" and self.enabled:
            return {key: values.numpy() for key, values in self(**tensors).items()}
        results = self(**{name: tensor.to(device) for name, tensor in tensors.items()})
        return {key: values.numpy(force=True) for key, values in results.items()}

    @torch.inference_mode(False)
    def _compile(self, tensors: dict[str, Tensor]) -> tuple[Graph, list[Key]]:
        keys: list[Key] = []

        def positional(arguments: list[Tensor]) -> list[Tensor]:
            results = self._function(**dict(zip(tensors, arguments, strict=True)))
            keys[:] = results
            return list(results.values())

        arguments = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors.values()]
        return compile_graph(self._name, positional, list(dict.fromkeys(self._state())), arguments), keys
