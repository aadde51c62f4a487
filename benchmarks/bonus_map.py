"""Where curiosity pays in the first room of Montezuma's Revenge.

Add `--trainer.callbacks+=bonus_map.BonusMap` to a run, with this folder on PYTHONPATH.
"""

from pathlib import Path

import numpy as np
from lightning.pytorch import Callback
from matplotlib.colors import LogNorm, PowerNorm
from matplotlib.figure import Figure
from tensordict import TensorDict

from rollforge.datamodules.protocols import StepContext
from rollforge.modules.core.algorithm import Algorithm, is_due

FIRST_ROOM, CELL = 1, 4
SCREEN = (0, 160, 210, 0)
"""Its left, right, bottom and top, in pixels."""


class BonusMap(Callback):
    """Draws the visits and the mean bonus of each cell, to `bonus-STEPS.png` in the run folder."""

    def __init__(self, every: int = 50_000) -> None:
        """
        Args:
            every: Env steps in one picture.
        """
        self.every = every
        self.visits, self.bonus = np.zeros((2, SCREEN[2] // CELL + 1, SCREEN[1] // CELL))
        self.background: np.ndarray | None = None

    def on_env_step(self, context: StepContext) -> None:
        if context.training:
            room, x, height = (context.step.info[key] for key in ("room", "x", "y"))
            inside = room == FIRST_ROOM
            cells = (318 - height[inside]) // CELL, (x[inside] + 4) // CELL  # the middle of the player
            np.add.at(self.visits, cells, 1)
            np.add.at(self.bonus, cells, context.transition["bonus"][inside])

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        if self.background is None and algorithm.spec.image_shape:
            frames = chunk["observation"].cpu().numpy().reshape(-1, *algorithm.spec.image_shape[1:])
            self.background = np.median(frames, axis=0)
        if is_due(algorithm.trainer, self.every):
            self.draw(Path(algorithm.trainer.default_root_dir, f"bonus-{algorithm.data.env_steps}.png"))
            self.visits[:] = self.bonus[:] = 0

    def draw(self, path: Path) -> None:
        figure, visits = Figure(figsize=(9, 3.6), layout="constrained"), np.ma.masked_equal(self.visits, 0)
        panels = {"Visits": (visits, LogNorm()), "Mean bonus": (self.bonus / visits, PowerNorm(0.5))}
        for axes, (title, (values, norm)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            axes.imshow(np.asarray(self.background), cmap="gray", extent=SCREEN, alpha=0.5)
            figure.colorbar(axes.imshow(values, norm=norm, extent=SCREEN, alpha=0.85))
            axes.set(title=title, xticks=[], yticks=[], ylim=(195, 45))
        figure.savefig(path)
