"""How much of a game the training episodes have seen."""

from typing import Any

from lightning.pytorch import Callback
from tensordict import TensorDict

from rollforge.common import ranks
from rollforge.common.errors import require
from rollforge.datamodules.protocols import StepContext
from rollforge.modules.algorithm import Algorithm

CELL_PIXELS = 8


class Coverage(Callback):
    """Logs the distinct rooms, and (room, position) cells of 8 x 8 pixels, visited in Montezuma's Revenge."""

    def __init__(self) -> None:
        self.cells: set[tuple[int, ...]] = set()

    def on_env_step(self, context: StepContext) -> None:
        place = context.step.place
        require(place is not None, "Coverage needs an env that reports rooms: Montezuma's Revenge")
        if context.training and place is not None:
            self.cells.update(map(tuple, (place // [1, CELL_PIXELS, CELL_PIXELS]).tolist()))

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        self.cells = set().union(*ranks.gather(self.cells))
        counts = {"cells_visited": len(self.cells), "rooms_visited": len({cell[0] for cell in self.cells})}
        algorithm.data.meter.totals |= {name: (count, 1) for name, count in counts.items()}  # not averaged

    def state_dict(self) -> dict[str, Any]:
        return {"cells": sorted(self.cells)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.cells = set(state_dict["cells"])
