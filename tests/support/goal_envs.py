"""Goal envs that differ from `rollforge/Reach-v0` as users' envs do."""

import gymnasium as gym
import numpy as np

from rollforge.envs.tasks.toy import Reach


class PaysOne(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return 1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1)

    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"is_success": step[1] == 1}


class Line(gym.Env):
    """A point on whole numbers. It ends at its goal or off the line, and each step costs its effort."""

    action_space = gym.spaces.Box(-1, 1, (1,))
    place = gym.spaces.Box(-4, 4, (1,))
    observation_space = gym.spaces.Dict(
        observation=place, achieved_goal=place, desired_goal=place, battery=gym.spaces.Discrete(2)
    )

    def __init__(self):
        self.info = {}

    def observe(self):
        x, goal = np.full((2, 1), [[self.x], [self.goal]], np.float32)
        return {"observation": x, "achieved_goal": x, "desired_goal": goal, "battery": 1}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return bool(achieved_goal[0] == desired_goal[0])

    def compute_reward(self, achieved_goal, desired_goal, info):
        cost = abs(info["motor"]["torque"][0]) if info.get("gear") == "low" else 0
        return -float(achieved_goal[0] != desired_goal[0]) - cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = 0, self.np_random.choice([-2, 2])
        return self.observe(), {}

    def step(self, action):
        self.x += int(np.sign(action[0]))
        self.info.clear()  # one dict serves every step
        self.info |= {"motor": {"torque": action}, "socket": object()} | (
            {"gear": "low"} if self.x > 0 else {}
        )
        seen = self.observe()
        goals = seen["achieved_goal"], seen["desired_goal"], self.info
        return (
            seen,
            self.compute_reward(*goals),
            self.compute_terminated(*goals) or abs(self.x) > 2,
            False,
            self.info,
        )


class Unfinished(Reach):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class OnlyReach(Reach):
    is_open = False

    def __init__(self):
        if OnlyReach.is_open:
            raise OSError("the port is busy")
        OnlyReach.is_open = True
        super().__init__()

    def close(self):
        OnlyReach.is_open = False


for kind in (PaysOne, Line, Unfinished, OnlyReach):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=8 if kind is Line else 20)
