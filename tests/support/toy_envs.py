"""Small envs with known answers, and envs that misbehave as users' envs do."""

import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from rollforge.envs.tasks.toy import PointMass


class Counter(gym.Env):
    """The observation is the step number, or 0 if `blind`. Every step pays 1."""

    def __init__(self, terminate_at=None, blind=False, fault=None, fault_at=None, discrete=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
        self.action_space = spaces.Discrete(1) if discrete else spaces.Box(-1, 1, (1,), np.float32)
        self.terminate_at, self.blind, self.fault, self.fault_at = terminate_at, blind, fault, fault_at
        self.lifetime = 0

    def observe(self):
        return np.array([0 if self.blind else self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        self.lifetime += 1
        fault = self.fault if self.lifetime == self.fault_at else None
        if fault == "raise":
            raise KeyError("the robot caught fire")
        if fault == "hang":
            time.sleep(600)
        if fault == "die":
            os._exit(7)
        observation = self.observe() * (np.nan if fault == "observation" else 1)
        reward = np.nan if fault == "reward" else 1.0
        return observation, reward, self.t == self.terminate_at, False, {"is_success": self.t % 2 == 1}


class Talkative(Counter):
    """Its `info` has numbers of many types, some only at times, beside things that are no numbers."""

    def step(self, action):
        *step, _ = super().step(action)
        info = {"t": self.t, "odd": np.bool_(self.t % 2), "terms": {"speed": np.array([0.5], np.float32)}}
        info |= {"name": "robot", "pose": np.zeros(3), "nothing": None, 7: 7, "distance": 2.0}
        return *step, info | ({"late": 10.0 * self.t} if self.t >= 4 else {})


class Uneven(Counter):
    """An env with an even seed has episodes of 1 step, and one with an odd seed of 100."""

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.terminate_at = 100 if seed % 2 else 1
        return super().reset(seed=seed)


class Bounds(gym.Env):
    """Float64 throughout, with an array for a reward. It fails on an action outside its bounds."""

    seen = []  # noqa: RUF012

    def __init__(self, low=(0.0, -0.8), high=(5.0, 0.8)):
        self.observation_space = spaces.Box(-1, 1, (2, 2), np.float64)
        self.action_space = spaces.Box(np.array(low), np.array(high), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((2, 2)), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.seen.append(action)
        return self.np_random.uniform(-1, 1, (2, 2)), -np.abs(action[:1] - 4), False, False, {}


class Spaces(gym.Env):
    """Shows samples of its space. Unless it is `seeded`, each episode draws a seed from the system."""

    def __init__(self, observations="vector", actions="shifted", seeded=True):
        self.seeded = seeded
        self.observation_space = {
            "vector": spaces.Box(0, 1, (2,)),
            "nested": spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Tuple([spaces.Discrete(3, start=1)])),
            "image": spaces.Box(0, 255, (64, 64, 3), np.uint8),
            "text": spaces.Text(5),
        }[observations]
        self.action_space = {
            "shifted": spaces.Discrete(3, start=-1),
            "grid": spaces.MultiDiscrete([[2, 3], [4, 5]]),
            "vast": spaces.MultiDiscrete([10, 5000]),
            "mixed": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]),
            "text": spaces.Text(5),
        }[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if not self.seeded:
            self.observation_space.seed(None)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return (
            self.observation_space.sample(),
            float(sum(map(np.sum, action if isinstance(action, tuple) else [action]))),
            False,
            False,
            {},
        )


class OldStep(Counter):
    def step(self, action):
        return self.observe(), 1.0, False, {}


class OldReset(Counter):
    def reset(self):
        return np.zeros(1)


class NanPointMass(PointMass):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.nan, *rest


class Echo(gym.Env):
    """Fresh states every step. The best action is 0.8 times the state."""

    observation_space = action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state, {}

    def step(self, action):
        reward = -np.square(action - 0.8 * self.state).sum()
        return self.reset()[0], reward, False, False, {}


class Robot(gym.Env):
    """A camera, joints, and a true state that only a simulator would know."""

    def __init__(self, discrete=False):
        arm = spaces.Dict(joints=spaces.Box(-2, 3, (3,)), gripper=spaces.Discrete(2))
        camera = spaces.Box(0, 255, (8, 10, 3), np.uint8)
        self.observation_space = spaces.Dict(camera=camera, arm=arm, true_state=spaces.Box(-1, 1, (2, 2)))
        self.action_space = spaces.Discrete(3) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        arm = {"joints": self.np_random.uniform(-2, 3, 3).astype("f"), "gripper": self.np_random.integers(2)}
        camera = self.np_random.integers(256, size=(8, 10, 3), dtype=np.uint8)
        return {"camera": camera, "arm": arm, "true_state": self.np_random.uniform(-1, 1, (2, 2)).astype("f")}

    def step(self, action):
        return self.observe(), float(np.sum(action)), False, False, {}


class CameraOnly(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = env.observation_space["camera"]

    def observation(self, observation):
        return observation["camera"]


def pendulum_in_units(reward=1.0, observation=1.0):
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1").unwrapped, lambda x: x * reward)
    return gym.wrappers.TransformObservation(
        env, lambda x: x * observation, spaces.Box(-np.inf, np.inf, (3,))
    )


gym.register("PendulumInUnits-v0", pendulum_in_units, max_episode_steps=20)
gym.register("Robot-v0", Robot, max_episode_steps=9)
gym.register("Echo-v0", Echo, max_episode_steps=32)
gym.register("Counter-v0", Counter, max_episode_steps=5)
gym.register("Talkative-v0", Talkative, max_episode_steps=5)
gym.register("Endless-v0", Counter)
gym.register("Uneven-v0", Uneven)
gym.register("Bounds-v0", Bounds, max_episode_steps=10)
gym.register("Spaces-v0", Spaces, max_episode_steps=10)
gym.register("Unseeded-v0", Spaces, max_episode_steps=10, kwargs={"seeded": False})
gym.register("OldStep-v0", OldStep, max_episode_steps=10)
gym.register("OldReset-v0", OldReset)
gym.register("NanPointMass-v0", NanPointMass, max_episode_steps=100)
