"""Rough ground: making it, looking up its height, and choosing where episodes start. `B` worlds."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from rollforge.envs.base import Array

CELL = 0.1
"""Metres between the points of the height field, which is also how deep a step's riser is."""
_TILE, _TREAD = 40, 4
"""The cells along a tile, and along a stair's tread or a block."""
_LEVELS = (0.2, 0.4, 0.6, 0.8, *[1.0] * 8)
"""Each column of tiles has this share of the full step height. So the ground gets harder along x."""
_ROWS, _MARGIN = 8, 100
"""The rows of tiles, and the cells that a robot can cross in one episode."""
_STARTS, _TRIES = 2048, 12


def rough_heights(step_height: float) -> Array:
    """Return tiles of random blocks, of pyramids with stairs and of pyramids with slopes, [y, x]."""
    generator, cells = np.random.default_rng(0), np.arange(_TILE)
    inward = np.minimum(cells, cells[::-1])
    inward = np.minimum.outer(inward, inward).clip(max=4 * _TREAD)

    def tile(kind: int) -> Array:
        if kind % 2:
            return np.kron(generator.random((_TILE // _TREAD,) * 2), np.ones((_TREAD, _TREAD)))
        return np.asarray(inward / _TREAD if kind % 8 == 0 else inward // _TREAD)

    tiles = [[level * tile(x + 3 * y) for x, level in enumerate(_LEVELS)] for y in range(_ROWS)]
    return np.pad(step_height * np.block(tiles), 1)


def turned(xp: Any, points: Any, heading: Any) -> Any:
    """Turn points, [P, 2], from each robot's frame to the world's by its heading, [B, 2]: [B, P, 2]."""
    left = xp.stack([-heading[:, 1], heading[:, 0]], axis=1)
    return points @ xp.stack([heading, left], axis=1)


class Ground(NamedTuple):
    """A height field on a floor. Heights count from the floor."""

    heights: Any
    """[y, x]. Where they are below 0, and beyond the field, the floor is the ground."""
    origin: Any
    """The place of its first point, [2]."""
    to_cells: Any
    """The matrix that takes a way in the world to one in cells, [2, 2]."""

    @classmethod
    def of(cls, model: Any, geom: str, floor_height: float) -> "Ground":
        data, field = mujoco.MjData(model), model.hfield(model.geom(geom).dataid[0])
        mujoco.mj_kinematics(model, data)
        place, frame = data.geom(geom).xpos, data.geom(geom).xmat.reshape(3, 3)[:2, :2]
        heights = field.data * field.size[2] + place[2] - floor_height
        cell = 2 * field.size[:2] / (np.array(heights.shape[::-1]) - 1)
        return cls(heights.astype(float), place[:2] - frame @ field.size[:2], frame / cell)

    def height_at(self, xp: Any, points: Any) -> Any:
        """Return the heights at points, [..., 2], on the triangles that MuJoCo collides with."""
        rows, columns = self.heights.shape
        cells, heights = (points - self.origin) @ self.to_cells, self.heights.reshape(-1)
        x, y = cells[..., 0], cells[..., 1]
        is_inside = (x >= 0) & (x < columns - 1) & (y >= 0) & (y < rows - 1)
        x, y = xp.where(is_inside, x, 0.0), xp.where(is_inside, y, 0.0)
        column, row = xp.astype(x, xp.int64), xp.astype(y, xp.int64)
        x, y, first = x - column, y - row, row * columns + column
        corner = heights[first + xp.where(x > y, 1, columns)]
        far, near = xp.maximum(x, y), xp.minimum(x, y)
        height = heights[first] * (1 - far) + corner * (far - near) + heights[first + columns + 1] * near
        return xp.clip(height, 0.0, None) * is_inside

    def starts(self, feet: Array, is_graded: bool) -> tuple[Array, int]:
        """Return places where a robot's feet, [F, 2], are nearly level: x, y, height and heading, [N, 4].

        On the graded ground of `rough_heights` they go from easy to hard, and the count that is returned with
        them is that of the last ones, which are an episode's walk from anything easier. Otherwise they are
        in the field's middle, and all count.
        """
        generator, cells = np.random.default_rng(0), np.array(self.heights.shape[::-1])
        low, high = ([_TREAD, _MARGIN], cells - _MARGIN) if is_graded else (cells / 4, 3 * cells / 4)
        spots = np.column_stack(
            [np.linspace(low[0], high[0], _STARTS), generator.uniform(low[1], high[1], _STARTS)]
        )
        hardest = spots[:, 0] > _LEVELS.index(1.0) * _TILE + _MARGIN if is_graded else spots[:, 0] >= 0
        nearby = np.abs(feet).max() * generator.uniform(-2, 2, (_STARTS, _TRIES, 2))
        places = (self.origin + spots @ np.linalg.inv(self.to_cells))[:, None] + nearby
        yaw = generator.uniform(-np.pi, np.pi, _STARTS)
        offsets = turned(np, feet, np.column_stack([np.cos(yaw), np.sin(yaw)]))
        heights = self.height_at(np, places[:, :, None] + offsets[:, None])
        best = np.arange(_STARTS), np.ptp(heights, axis=2).argmin(1)
        return np.column_stack([places[best], heights[best].max(1), yaw]), int(hardest.sum())
