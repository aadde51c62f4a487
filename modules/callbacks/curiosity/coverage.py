"""How much of a game the training episodes have seen."""

from typing import Any

from lightning.pytorch import Callback
from tensordict import TensorDict

from rollforge.common import ranks
from rollforge.common.errors import require
from rollforge.datamodules.protocols import StepContext
from rollforge.envs.base import Step
from rollforge.modules.core.algorithm import Algorithm

_CELL_PIXELS = 8

Place = tuple[int, ...]
"""A room, x and y."""


def places_in(step: Step) -> list[Place]:
    return list(zip(*(step.info[key].tolist() for key in ("room", "x", "y")), strict=True))


def count_visits(places: set[Place]) -> dict[str, int]:
    cells = {(room, x // _CELL_PIXELS, y // _CELL_PIXELS) for room, x, y in places}
    rooms = {cell[0] for cell in cells}
    return {"positions_visited": len(places), "cells_visited": len(cells), "rooms_visited": len(rooms)}


class Coverage(Callback):
    """Logs the distinct rooms, cells of 8 x 8 pixels, and exact positions visited in Montezuma's Revenge."""

    reward_settings = ()

    def __init__(self) -> None:
        self.places: set[Place] = set()

    def check_pairing(self, algorithm: Algorithm) -> None:
        require(
            "room" in algorithm.spec.info_keys,
            "Coverage needs an env that reports rooms: Montezuma's Revenge",
        )

    def on_env_step(self, context: StepContext) -> None:
        if context.training:
            self.places.update(places_in(context.step))

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        self.places = set().union(*ranks.gather(self.places))
        counts = count_visits(self.places)
        algorithm.data.meter.totals |= {name: (count, 1) for name, count in counts.items()}  # not averaged

    def state_dict(self) -> dict[str, Any]:
        return {"places": sorted(self.places)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.places = set(state_dict["places"])
