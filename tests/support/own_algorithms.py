"""Algorithms as users write them."""

from dataclasses import dataclass

import torch
from torch import nn

import rollforge


@dataclass
class Shape:
    bias: bool = True
    gain: float = 1.0


class Twins(rollforge.Algorithm):
    """Has two layers of one size, which get different gradients."""

    fixed_settings = ("shape",)
    order = ("first", "second")

    def __init__(self, torch_adam: bool = False, shape: Shape = Shape()):  # noqa: B008
        super().__init__(compile=False)
        self.torch_adam, self.shape = torch_adam, shape

    def build(self, spec):
        for name in self.order:
            setattr(self, name, nn.Linear(spec.observation_size, 1, self.shape.bias))

    def configure_optimizers(self):
        self.optimizer = (torch.optim.Adam if self.torch_adam else rollforge.Adam)(self.parameters(), 0.01)
        return self.optimizer

    def greedy(self, observation):
        return self.shape.gain * self.first(observation)

    def explore(self, observation, noise):
        return {"action": noise}

    def learn(self, chunk):
        self.updater(observation=chunk["observation"], reward=chunk["reward"][..., None])

    def update(self, observation, reward):
        loss = (self.first(observation) - reward).square().mean() + self.second(observation).square().mean()
        if self.torch_adam:
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
        else:
            self.optimizer.minimize(loss)
        return {"loss": loss}


class RegularizedPPO(rollforge.PPO):
    def build(self, spec):
        super().build(spec)
        self.actor = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
