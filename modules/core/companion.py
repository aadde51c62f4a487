"""The base of callbacks that train a network of their own beside the policy."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from lightning.pytorch import Callback
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.seeds import generator_for
from rollforge.modules.core.optimizer import Adam, store_by_name


def network_needs(owner: object, sizes: Sequence[int], rows: int, members: int = 1) -> dict[str, int]:
    """Return the memory for training perceptrons of these layer sizes with Adam, on batches of `rows`."""
    name, weights = type(owner).__name__, sum(a * b for a, b in itertools.pairwise(sizes))
    return {
        f"the hidden_sizes of {name}" + " or its members" * (members > 1): 16 * members * weights,
        f"the batch_size of {name}": 4 * members * rows * sum(sizes),
    }


class CompanionModel(Callback):
    """Holds a network, its optimiser and a generator per rank, and checkpoints all three."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a resume cannot change."""

    def adopt(self, network: nn.Module, optimizer: Adam, purpose: str) -> None:
        """Call this in `setup`."""
        self._network, self.optimizer = network, optimizer
        store_by_name(optimizer, network)
        self.generator: torch.Generator = generator_for(purpose, ranks.rank())

    def tensors(self) -> Iterator[Tensor]:
        yield from self._network.parameters()
        yield from self._network.buffers()

    def model_state(self) -> dict[str, Any]:
        """Return the part of the state that all ranks share."""
        return {"network": self._network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def state_dict(self) -> dict[str, Any]:
        return self.model_state() | {"generators": ranks.gather(self.generator.get_state())}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._network.load_state_dict(state_dict["network"])
        self.optimizer.load_state_dict(state_dict["optimizer"])
        generator = ranks.own_share(state_dict["generators"])
        if generator is not None:
            self.generator.set_state(generator.clone())
