"""A back end on tensors, which reuses its memory as a simulator does."""

import gymnasium as gym
import torch

from rollforge.envs.backends.tensors import TensorEnv, TensorStep
from rollforge.envs.base import EnvSpec
from rollforge.envs.factories import selection as factory
from rollforge.envs.factories.base import ONE_CORE, EnvFactory


class Drift(TensorEnv):
    """The observation is a position and the step number. Env `i` is cut after 3 + i steps."""

    backend = "tensors"
    spec = EnvSpec(2, 1, False, (-1.0,), (3.0,), max_episode_steps=50)

    def __init__(self, num_envs, device):
        self.num_envs, self.device = num_envs, torch.device(device)
        self.state = torch.zeros(num_envs, 2, device=device)
        self.limit = 3 + torch.arange(num_envs, device=device)

    def reset_tensors(self, seed):
        return self.state.zero_()

    def step_tensors(self, action):
        reached = self.state + torch.cat([action, torch.ones_like(action)], 1)
        x, t = reached.unbind(1)
        terminated, truncated = x > 4, t >= self.limit
        self.state.copy_(reached.masked_fill((terminated | truncated)[:, None], 0.0))
        numbers = {"x_position": x, "is_success": terminated, "late": t.masked_fill(t < 3, torch.nan)}
        return TensorStep(reached, -x.abs(), terminated, truncated, self.state, numbers)

    def state_dict(self):
        return [{"state": self.state.to("cpu", copy=True)}]

    def load_state_dict(self, state):
        self.state.copy_(state[0]["state"])
        return True


class DriftFactory(EnvFactory):
    spec, spaces = Drift.spec, (gym.spaces.Box(-99, 99, (2,)), gym.spaces.Box(-1, 3))

    @staticmethod
    def takes(registered):
        return registered.id == "Drift-v0"

    def make(self, num_envs, resources=ONE_CORE, held_out=False):
        return Drift(num_envs, resources.device)


gym.register("Drift-v0", "tensor_envs:Drift")
factory.FACTORIES = (DriftFactory, *factory.FACTORIES)
