"""Tasks that each need one ability, and take seconds to learn with it."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array

Result = tuple[Array, float, bool, bool, dict[str, Any]]


class Recall(gym.Env[Array, Any]):
    """Memory: repeat, after `delay` steps, a cue that only the first observation shows.

    Halfway, action 1 ends the episode, so the cue cannot be handed on through the previous action.
    """

    def __init__(self, delay: int = 8) -> None:
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (3,), np.float32)
        self.action_space = gym.spaces.Discrete(2)
        self._delay = delay

    def _observe(self) -> Array:
        cue = (2 * self._cue - 1) * (self._time == 0)
        return np.array([cue, self._time == self._delay // 2, self._time == self._delay], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._observe(), {}

    def step(self, action: int) -> Result:
        asked, barred = self._time == self._delay, self._time == self._delay // 2 and action == 1
        self._time += 1
        success = asked and action == self._cue
        return self._observe(), float(success), asked or barred, False, {"is_success": success}


class Catch(gym.Env[Array, Any]):
    """Pixels: move a paddle left or right, under a ball that falls down one of 8 columns."""

    _CELLS, _PIXELS = 8, 3

    def __init__(self) -> None:
        side = self._CELLS * self._PIXELS
        self.observation_space = gym.spaces.Box(0, 255, (side, side), np.uint8)
        self.action_space = gym.spaces.Discrete(3, start=-1)

    def _observe(self) -> Array:
        cells = np.zeros((self._CELLS, self._CELLS), np.uint8)
        cells[-1, self._paddle], cells[self._row, self._column] = 128, 255
        return cells.repeat(self._PIXELS, 0).repeat(self._PIXELS, 1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = 0
        self._column, self._paddle = self.np_random.integers(self._CELLS, size=2).tolist()
        return self._observe(), {}

    def step(self, action: int) -> Result:
        self._paddle = min(max(self._paddle + action, 0), self._CELLS - 1)
        self._row += 1
        landed = self._row == self._CELLS - 1
        caught = landed and self._paddle == self._column
        return self._observe(), float(caught), landed, False, {"is_success": caught}


class BaitedCorridor(gym.Env[Any, Any]):
    """Exploration: in each cell one action advances, and the other returns to the start, which pays 0.01.

    The last cell is never left, and pays 1 a step. `layout` seeds which action advances where.
    """

    def __init__(self, cells: int = 20, layout: int = 0) -> None:
        self.observation_space, self.action_space = gym.spaces.Discrete(cells), gym.spaces.Discrete(2)
        self._advancing, self._last = np.random.default_rng(layout).integers(2, size=cells), cells - 1

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = 0
        return self._cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._cell < self._last:
            self._cell = self._cell + 1 if action == self._advancing[self._cell] else 0
        arrived = self._cell == self._last
        return self._cell, 1.0 if arrived else 0.01 * (self._cell == 0), False, False, {"is_success": arrived}


class Reach(gym.Env[Any, Array]):
    """Goals: bring a point within 0.1 of a goal in four dimensions. Every other step costs 1."""

    def __init__(self) -> None:
        self.action_space = cube = gym.spaces.Box(-1.0, 1.0, (4,), np.float32)
        self.observation_space = gym.spaces.Dict(observation=cube, achieved_goal=cube, desired_goal=cube)

    def _observe(self) -> dict[str, Array]:
        point, goal = self._point, self._goal
        return {"observation": point.copy(), "achieved_goal": point.copy(), "desired_goal": goal.copy()}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return np.where(np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1, 0.0, -1.0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._point, self._goal = self.np_random.uniform(-1, 1, (2, 4)).astype(np.float32)
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._point = (self._point + 0.2 * action.clip(-1, 1)).clip(-1, 1).astype(np.float32)
        reward = float(self.compute_reward(self._point, self._goal, {}))
        return self._observe(), reward, False, False, {"is_success": reward == 0}
