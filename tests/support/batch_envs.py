"""Envs that step a batch themselves."""

import sys

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from tensordict import TensorDict
from torchrl import data as specs
from torchrl.envs import (
    CatFrames,
    EnvBase,
    GymEnv,
    PendulumEnv,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    VecNormV2,
)


class Clocks(gym.vector.VectorEnv):
    """Env `i` shows its step, its episode and a random number, pays 1, and ends after `length + i * spread`.

    It reuses its arrays, as a simulator does.
    """

    single_observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    single_action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, num_envs, mode="NextStep", length=3, spread=0, fault=None, declared=True, noise="own"):
        self.num_envs, self.mode, self.fault, self.noise = num_envs, mode, fault, noise
        self.metadata = {"autoreset_mode": AutoresetMode(mode)} if declared else {}
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.lengths = length + spread * np.arange(num_envs)
        self.state, self.ended = np.zeros((num_envs, 3), np.float32), np.zeros(num_envs, bool)

    def begin(self, envs):
        random = self.np_random if self.noise == "own" else np.random
        self.state[envs, 0], self.state[envs, 2] = 0, random.random(envs.sum())
        self.state[envs, 1] += 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state *= seed is None
        everyone = np.ones(self.num_envs, bool)
        self.begin(options["reset_mask"] if options and self.fault != "no mask" else everyone)
        self.ended[:] = False
        return self.state, {}

    def step(self, action):
        assert self.action_space.contains(action)
        idle = self.ended & (self.mode == "NextStep")
        self.state[:, 0] += 1
        self.begin(idle)
        self.ended[:] = self.state[:, 0] == self.lengths
        info = {"t": self.state[:, 0].copy(), "is_success": self.ended.copy()}
        if self.mode == "SameStep" and self.ended.any():
            info = {"final_obs": self.state.copy(), "final_info": info, "t": info["t"] * ~self.ended}
            info |= {"is_success": np.zeros(self.num_envs, bool)}
            self.begin(self.ended)
        step = dict(zip("ORTCI", (self.state, 1.0 - idle, self.ended, idle & False, info), strict=True))
        fault = self.fault if self.ended.any() else None
        if fault == "raise":
            raise KeyError("the robot caught fire")
        if fault == "exit":
            sys.exit(0)
        faults = {
            "vector": {"R": np.ones((self.num_envs, 2))},
            "none": {"R": None},
            "size": {"O": self.state[:, :2]},
            "yes": {"I": {"success": ["yes"] * self.num_envs}},
            "no final": {"I": {}},
        }
        return tuple((step | faults.get(fault, {})).values())


class SavedClocks(Clocks):
    def state_dict(self):
        return {"state": self.state, "ended": self.ended}

    def load_state_dict(self, state):
        self.state, self.ended = state["state"], state["ended"]


class OnlyBatch(Clocks):
    is_open = False

    def __init__(self, num_envs):
        if OnlyBatch.is_open:
            raise OSError("the simulator is running")
        OnlyBatch.is_open = True
        super().__init__(num_envs)

    def close(self):
        OnlyBatch.is_open = False


def leaf(count, kind, *arguments, shape=(), **options):
    return kind(*arguments, shape=(count, *shape), **options)


class TorchClocks(EnvBase):
    """The same on tensors, and it saves itself. Odd envs are truncated, and even ones terminate."""

    def __init__(self, num_envs, device="cpu", length=3, spread=0, fault=None):
        super().__init__(batch_size=[num_envs], device=device)
        self.observation_spec = leaf(
            num_envs, specs.Composite, observation=leaf(num_envs, specs.Unbounded, shape=[3])
        )
        self.action_spec = leaf(num_envs, specs.Bounded, -1, 1, shape=[1])
        self.reward_spec = leaf(num_envs, specs.Unbounded, shape=[1 + (fault == "vector")])
        flag = leaf(num_envs, specs.Categorical, 2, shape=[1], dtype=torch.bool)
        self.full_done_spec = leaf(num_envs, specs.Composite, done=flag, terminated=flag, truncated=flag)
        self.number, self.fault = torch.arange(num_envs, device=device)[:, None], fault
        self.lengths = length + spread * self.number

    def _set_seed(self, seed):
        torch.manual_seed(seed)
        self.state = torch.zeros(*self.batch_size, 3, device=self.device)

    def _reset(self, data, **_):
        episode = self.state[:, 1:2]
        starts = torch.cat([0 * episode, episode + 1, torch.rand_like(episode)], 1)
        self.state = starts if data is None else torch.where(data["_reset"], starts, self.state)
        extra = {"action_mask": self.number > 0} if self.fault == "mask" else {}
        return TensorDict({"observation": self.state, **extra}, self.batch_size)

    def _step(self, data):
        assert data["action"].device.type == self.device.type
        t = self.state[:, :1] + 1
        self.state, done, odd = torch.cat([t, self.state[:, 1:]], 1), t == self.lengths, self.number % 2 == 1
        if self.fault == "raise" and done.any():
            raise KeyError("the robot caught fire")
        flags = {"done": done, "terminated": done & ~odd, "truncated": done & odd}
        rest = {"reward": torch.ones_like(t), "info": {"t": t}, "is_success": done}
        return TensorDict({"observation": self.state, **flags, **rest}, self.batch_size)

    def state_dict(self):
        return {"state": self.state}

    def load_state_dict(self, state):
        self.state = state["state"]


class TorchRobot(EnvBase):
    """One env with a camera, a mask and actions of every kind. It fails on an action that is not allowed."""

    def __init__(self, discrete=False, blocked=False):
        super().__init__()
        actions = {"grip": specs.OneHot(3)}
        if not discrete:
            actions |= {"arm": specs.Bounded(0, 4, (2,)), "lamp": specs.Binary(1)}
            actions |= {"tool": specs.MultiCategorical([2, 3]), "way": specs.Categorical(2)}
        self.full_action_spec, self.blocked = specs.Composite(actions), blocked
        self.reward_spec = specs.Unbounded(1)
        self.observation_spec = specs.Composite(
            camera=specs.Bounded(0, 255, (8, 10, 3), dtype=torch.uint8),
            body=specs.Composite(gear=specs.Categorical(4), speed=specs.Unbounded(())),
            action_mask=specs.Binary(3 if discrete else 12, dtype=torch.bool),
        )

    def _set_seed(self, seed):
        torch.manual_seed(seed)

    def _reset(self, data, **_):
        seen = self.observation_spec.rand()
        self.forbidden = int(torch.randint(3, ()))
        seen["action_mask"] = torch.arange(len(seen["action_mask"])) != self.forbidden
        seen["action_mask"] &= not self.blocked
        return seen

    def _step(self, data):
        assert self.full_action_spec.is_in(data.select(*self.action_keys)), data
        assert self.blocked or data["grip"].long().argmax() != self.forbidden
        return self._reset(None).update({"reward": torch.ones(1), "done": torch.zeros(1, dtype=torch.bool)})


def stacked_pendulum():
    return TransformedEnv(PendulumEnv(), StepCounter(7))


def stacked_clocks(num_envs):
    return TransformedEnv(TorchClocks(num_envs, spread=1), CatFrames(2, -1, in_keys=["observation"]))


def normalized_pendulum():
    return TransformedEnv(GymEnv("Pendulum-v1"), VecNormV2(["observation"]))


gym.register("Clocks-v0", vector_entry_point=Clocks)
gym.register("SavedClocks-v0", vector_entry_point=SavedClocks)
gym.register("OnlyBatch-v0", OnlyBatch)
gym.register("FixedClocks-v0", lambda: Clocks(8))
gym.register("TensorClocks-v0", lambda num_envs: gym.wrappers.vector.NumpyToTorch(Clocks(num_envs)))
gym.register("NormalizedClocks-v0", lambda num_envs: gym.wrappers.vector.NormalizeReward(Clocks(num_envs)))
gym.register("TorchClocks-v0", TorchClocks)
gym.register("TorchStack-v0", stacked_clocks)
gym.register("TorchNormalized-v0", normalized_pendulum)
gym.register("TorchRobot-v0", TorchRobot, max_episode_steps=4)
gym.register("TorchPendulum-v0", stacked_pendulum)
gym.register("TorchSerial-v0", lambda num_envs=1: SerialEnv(num_envs, TorchRobot))
gym.register("TorchCartPole-v0", lambda: GymEnv("CartPole-v1"))
