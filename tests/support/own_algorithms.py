"""Algorithms as users write them."""

import itertools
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


class Drifting(Twins):
    """Changes its weights by hand, by what its own rank has seen."""

    def learn(self, chunk):
        self.first.weight.detach().add_(chunk["reward"].mean())


class RegularizedPPO(rollforge.PPO):
    def build(self, spec):
        super().build(spec)
        self.actor = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))


class PlantedPPO(rollforge.PPO):
    """Has one of the mistakes that do no harm on a CPU, in eager mode."""

    def __init__(self, fault: str = "", **kwargs):
        super().__init__(**kwargs)
        self.fault, self.calls, self.ticks = fault, 0, itertools.count(1).__next__

    def on_fit_start(self):
        self.hidden = torch.ones((), device=self.device)
        self.kept = self.distribution.log_std.sum() if self.fault == "kept_graph" else None

    def actor_loss(self, output, batch, ratio_clip, metrics):
        if self.fault == "python_counter":
            self.calls += 1
        factor = {
            "missing_to": lambda: torch.ones(len(output), 1),
            "item": lambda: ratio_clip.item(),
            "hidden_tensor": lambda: self.hidden,
            "host_noise": lambda: torch.rand(()),
            "python_counter": lambda: self.calls,
            "iterator": self.ticks,  # its state is in C, where only a second step shows it
            "kept_graph": lambda: 1,
        }[self.fault]()
        return super().actor_loss(factor * output, batch, ratio_clip, metrics)


class Body(nn.Sequential):
    def __init__(self, in_features: int, width: int = 6, normalize: bool = False):
        norm = [nn.BatchNorm1d(width)] * normalize
        super().__init__(nn.Linear(in_features, width), nn.Tanh(), *norm)


class Pretrained(nn.Sequential):
    def __init__(self, in_features: int, gain: float = 1.0):
        super().__init__(nn.Linear(in_features, 4).requires_grad_(False), nn.Linear(4, 4))


class Summary(nn.Linear):
    def __init__(self, shape):
        super().__init__(shape[-1], 2)


class Broken(nn.Linear):
    def __init__(self, in_features: int):
        super().__init__(in_features + 1, 2)


class Summing(Twins):
    """`Averaging`, written as a policy step."""

    def state_shapes(self, explore):
        return {"sum": (self.spec.observation_size,)}

    def policy_step(self, inputs, state, noise):
        total = state["sum"] + inputs["observation"]
        return {"action": self.first(0.1 * total) + noise.get("noise", 0)}, {"sum": total}


class Averaging(Twins):
    """Acts on the sum of its observations, which it remembers."""

    def act(self, inputs, memory, explore):
        state = torch.as_tensor(memory.get("sum", 0 * inputs["observation"]) * ~inputs["is_first"][:, None])
        with torch.no_grad():
            step = self.exported_step(torch.as_tensor(inputs["observation"]), state)
        memory["sum"], action = step["next_state"].numpy(), step["action"].numpy()
        return {"action": action, "env_action": self.to_env(action)}

    def exported_inputs(self):
        return {"state": (self.spec.observation_size,)}

    def exported_step(self, observation, state):
        return {"action": self.first(0.1 * (state + observation)), "next_state": state + observation}
