"""Envs with the spaces that users bring beside a plain `Box`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rollforge.envs.tasks.toy import Reach


class Gripper(gym.Env):
    """An arm's `Box` beside a gripper's and a tool's choices, some of which are forbidden. It checks both."""

    def __init__(self, blocked=False):
        self.observation_space = spaces.Dict(wish=spaces.Box(-1, 1, (3,)), action_mask=spaces.MultiBinary(7))
        tools = spaces.MultiDiscrete([2, 2], start=[5, 0])
        self.action_space = spaces.Dict(
            a_grip=spaces.Discrete(3, start=-1), arm=spaces.Box(0, 4, (2,)), tool=tools
        )
        self.blocked = blocked

    def observe(self):
        self.wish, self.mask = self.np_random.uniform(-1, 1, 3).astype("f"), np.ones(7, np.int8)
        self.mask[self.np_random.integers(7)] = 0
        self.mask[3:5] *= not self.blocked
        return {"wish": self.wish, "action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert (
            self.blocked
            or self.mask[[action["a_grip"] + 1, action["tool"][0] - 2, action["tool"][1] + 5]].all()
        )
        reward = action["a_grip"] * self.wish[2] - np.square(action["arm"] - 2 - self.wish[:2]).sum()
        return self.observe(), reward, False, False, {}


class Board(gym.Env):
    """One cell is marked. Is it in the left half?"""

    def __init__(self, high=1, dtype="uint8", shape=(8, 8)):
        self.observation_space = spaces.Box(0, high, tuple(shape), np.dtype(dtype))
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        cell = tuple(self.np_random.integers(space.shape))
        self.board, self.left = np.zeros(space.shape, space.dtype), cell[-1] < space.shape[-1] / 2
        self.board[cell] = space.high.max()
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.left), True, False, {}


class Trap(gym.Env):
    """Action 0 pays 1 and is the only one allowed, for ever. A final state has its own mask."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(3)

    def action_masks(self):
        return [True, self.t == 3, False]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        assert action == 0
        self.t += 1
        return np.full(1, self.t, "f"), 1.0, False, False, {}


class Turret(gym.Env):
    """Its mask is a dict whose keys are in another order than those of its action space."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Dict([("fire", spaces.Discrete(2)), ("move", spaces.Discrete(3))])

    def observe(self):
        self.mask = {
            key: np.eye(size, dtype=np.int8)[self.np_random.integers(size)]
            for key, size in (("move", 3), ("fire", 2))
        }
        return np.zeros(1, "f"), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert action == self.action_space.sample(self.mask)
        observation, info = self.observe()
        return observation, 0.0, False, False, info


class Mixed(gym.Env):
    """It pays the option that was chosen."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Tuple([spaces.Box(0, 1, (1,)), spaces.Discrete(3)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), float(action[1]), False, False, {}


class SeenGoal(Reach):
    """A goal env with a camera, all of whose pixels tell the step."""

    def __init__(self):
        super().__init__()
        self.observation_space["observation"] = spaces.Box(0, 255, (8, 8, 3), np.uint8)

    def reset(self, **kwargs):
        self.t = 0
        return super().reset(**kwargs)

    def _observe(self):
        self.t += 1
        return super()._observe() | {"observation": np.full((8, 8, 3), 50 * self.t, np.uint8)}


gym.register("Gripper-v0", Gripper, max_episode_steps=7)
gym.register("Board-v0", Board)
gym.register("Trap-v0", Trap, max_episode_steps=3)
gym.register("Turret-v0", Turret, max_episode_steps=5)
gym.register("Mixed-v0", Mixed, max_episode_steps=600)
gym.register("SeenGoal-v0", SeenGoal, max_episode_steps=4)
