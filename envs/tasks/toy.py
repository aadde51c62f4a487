"""Toy tasks that each need one ability or one kind of space, and take seconds to learn."""

from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv

from rollforge.envs.base import Array

Result = tuple[Any, float, bool, bool, dict[str, Any]]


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
        self._cue = int(self.np_random.integers(2))
        self._time = 0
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
        self.observation_space = gym.spaces.Discrete(cells)
        self.action_space = gym.spaces.Discrete(2)
        self._advancing = np.random.default_rng(layout).integers(2, size=cells)
        self._last = cells - 1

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


class PointMass(gym.Env[Array, Array]):
    """Steer a point to the origin. Episodes never end early, so a reward's offset cannot help."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = self.np_random.uniform(-1, 1, 2)
        return self._position, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._position = self._position + 0.05 * np.clip(action, -1, 1)
        return self._position, -float(np.linalg.norm(self._position)), False, False, {}


class Aim(gym.Env[Any, Array]):
    """A picture beside a vector: the camera shows only the target, and the joint only where the tip is.

    The tip moves along a line three times, and must end within 0.15 of the target.
    """

    _SIDE, _STEPS = 16, 3

    def __init__(self) -> None:
        camera, joint = spaces.Box(0, 255, (self._SIDE, self._SIDE, 3), np.uint8), spaces.Box(-4, 4, (1,))
        self.observation_space = spaces.Dict(camera=camera, joint=joint)
        self.action_space = spaces.Box(-1.0, 1.0, (1,), np.float32)

    def _observe(self) -> dict[str, Array]:
        return {"camera": self._picture.copy(), "joint": np.array([self._tip], np.float32)}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        row, column = self.np_random.integers(self._SIDE - 3, size=2)
        self._picture = np.zeros((self._SIDE, self._SIDE, 3), np.uint8)
        self._picture[row : row + 4, column : column + 4] = 255, 160, 0
        self._target, self._tip, self._time = column / 6 - 1, self.np_random.uniform(-1, 1), 0
        return self._observe(), {}

    def step(self, action: Array) -> Result:
        self._tip, self._time = self._tip + float(action[0]), self._time + 1
        error = abs(self._tip - self._target)
        return self._observe(), -error, False, self._time == self._STEPS, {"is_success": error < 0.15}


class Match(gym.Env[Array, Array]):
    """Several choices at once: set each dial to the target that is shown. Each right one pays its share."""

    def __init__(self, dials: int = 4, options: int = 8) -> None:
        self._sizes = np.full(dials, options)
        self.observation_space = spaces.MultiDiscrete(self._sizes)
        self.action_space = spaces.MultiDiscrete(self._sizes)

    def _draw(self) -> Array:
        self._targets: Array = self.np_random.integers(self._sizes)
        return self._targets

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action: Array) -> Result:
        share = float(np.mean(action == self._targets))
        return self._draw(), share, False, False, {}


class TicTacToe(gym.Env[Any, Any]):
    """Masks: move first against a random player. A move to a taken cell raises an error.

    `mask` says how the free cells are reported: in the `observation`, in the `info`, or by a `method`.
    """

    _LINES = np.array(
        [[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]]
    )

    def __init__(self, mask: Literal["observation", "info", "method"] = "info") -> None:
        board = spaces.Box(-1, 1, (9,), np.float32)
        self.observation_space: spaces.Space[Any] = board
        self.action_space = spaces.Discrete(9)
        self._mask = mask
        if mask == "observation":
            self.observation_space = spaces.Dict(board=board, action_mask=spaces.MultiBinary(9))
        if mask == "method":
            self.action_masks = self._free

    def _free(self) -> Array:
        return np.asarray(self._board == 0, np.int8)

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        board, mask = self._board.copy(), {"action_mask": self._free()}
        return {
            "board": board,
            **mask,
        } if self._mask == "observation" else board, mask if self._mask == "info" else {}

    def _wins(self, cell: int, player: int) -> bool:
        if self._board[cell]:
            raise ValueError(f"cell {cell} is taken")
        self._board[cell] = player
        return bool((self._board[self._LINES] == player).all(1).any())

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._board = np.zeros(9, np.float32)
        return self._observe()

    def step(self, action: int) -> Result:
        reward = float(self._wins(action, 1))
        if not reward and self._free().any():
            reward = 0.0 - self._wins(self.np_random.choice(np.flatnonzero(self._free())), -1)
        observation, info = self._observe()
        return (
            observation,
            reward,
            bool(reward or self._board.all()),
            False,
            info | {"is_success": reward > 0},
        )


class PendulumAngle(PendulumEnv):
    """Memory: Gymnasium's pendulum, of which only the angle's cosine and sine are seen."""

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def _get_obs(self) -> Array:
        return np.array([np.cos(self.state[0]), np.sin(self.state[0])], np.float32)
