"""Algorithms and callbacks that lean on the released classes in the ways that their docs and code invite."""

import copy

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import nn

import rollforge


class OwnActorPPO(rollforge.PPO):
    """Swaps in an actor of its own, and reshapes the advantages."""

    def __init__(self, sharpness: float = 0.5, **kwargs):
        super().__init__(**kwargs)
        self.sharpness = sharpness

    def build(self, spec):
        super().build(spec)
        self.actor = nn.Sequential(nn.Linear(self.trunk.size, 8), nn.Tanh(), nn.Linear(8, spec.action_size))

    def targets(self, chunk, observation, next_observation):
        targets = super().targets(chunk, observation, next_observation)
        return targets | {"advantage": (self.sharpness * targets["advantage"]).tanh()}


class WatchedSAC(rollforge.SAC):
    """Adds a metric to the update, from SAC's own networks."""

    def update(self, observation, action, reward, next_observation, terminated, noise):
        metrics = super().update(observation, action, reward, next_observation, terminated, noise)
        features = self.normalizer(observation)
        first, second = self.q_values(self.critics, features, self.actor.sample(features, noise[0])[0])
        return metrics | {"disagreement": (first - second).abs().mean()}


class DQN(rollforge.Algorithm):
    """Samples the replay itself, keeps a counter, and acts with a memory of its last action."""

    fixed_settings = ("width",)
    counters = ("iterations",)

    def __init__(self, width: int = 8):
        super().__init__(compile=False)
        self.width = width

    def build(self, spec):
        layers = (
            nn.Linear(spec.observation_size, self.width),
            nn.ReLU(),
            nn.Linear(self.width, spec.action_size),
        )
        self.q = nn.Sequential(*layers)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        self.register_buffer("iterations", torch.zeros((), dtype=torch.int64))

    def configure_optimizers(self):
        self.optimizer = rollforge.Adam(self.q.parameters(), 1e-2, max_grad_norm=1.0)
        return self.optimizer

    def greedy(self, observation):
        return self.q(observation).argmax(-1)

    @torch.no_grad()
    def act(self, inputs, memory, explore):
        action = self.greedy(torch.from_numpy(inputs["observation"]).to(self.device)).cpu().numpy()
        if explore:
            sticky = torch.rand(len(action), generator=self.generator).numpy() < 0.3
            action = np.where(sticky & ~inputs["is_first"], 1 - memory.get("action", action), action)
        memory["action"] = action
        return {"action": action, "env_action": self.to_env(action)}

    def learn(self, chunk):
        self.iterations += 1
        self.optimizer.set_learning_rate(1e-2 * (1 - self.progress / 2))
        self.record({"replay": len(self.data.replay), "steps": self.data.env_steps})
        if not self.data.warming_up:
            self.updater(**self.data.replay.sample((16,), self.generator).to(self.device))
        if self.iterations % 3 == 0:
            self.target.load_state_dict(self.q.state_dict())

    def update(self, observation, action, reward, next_observation, terminated):
        target = reward + 0.9 * self.target(next_observation).amax(-1) * ~terminated
        loss = (self.q(observation).gather(-1, action[:, None])[:, 0] - target).square().mean()
        return {"loss": loss, "grad_norm": self.optimizer.apply(self.optimizer.gradients(loss))}


class EveryHook(Callback):
    """Counts its calls in a state of its own, and changes what each hook may change."""

    def __init__(self):
        self.calls = dict.fromkeys(("step", "chunk", "updates", "sample"), 0)

    def on_env_step(self, context):
        self.calls["step"] += context.training
        context.transition["speed"] = np.abs(context.step.next_observation[:, -1]).astype(np.float32)

    def on_chunk(self, algorithm, chunk):
        self.calls["chunk"] += 1
        chunk["reward"] = chunk["reward"] - 0.1 * chunk["speed"]

    def before_updates(self, algorithm):
        self.calls["updates"] += 1
        algorithm.record({"hooks/size": algorithm.spec.observation_size})

    def on_sample(self, algorithm, batch):
        self.calls["sample"] += 1
        batch["reward"] = batch["reward"].clamp(min=-10)

    def state_dict(self):
        return dict(self.calls)

    def load_state_dict(self, state_dict):
        self.calls = dict(state_dict)
