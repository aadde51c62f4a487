"""Callbacks, a teacher and an env that use what the released pages promise."""

import gymnasium as gym
import numpy as np
from lightning.pytorch import Callback

import rollforge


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


class Careful(Callback):
    def on_env_step(self, context):
        context.transition["cost"] = np.nan_to_num(context.step.info["cost"]).astype(np.float32)

    def on_chunk(self, algorithm, chunk):
        chunk["reward"] = chunk["reward"] - 0.1 * chunk["cost"]


class Calm(rollforge.Teacher):
    def ask(self, question):
        return {name: -abs(clip.actions).mean() for name, clip in question.clips.items()}


class Dot(gym.Env):
    """A dot that is pushed along a noisy picture. The env saves its own state."""

    observation_space = gym.spaces.Box(0, 255, (12, 12), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def _picture(self):
        picture = self.np_random.integers(60, size=(12, 12), dtype=np.uint8)
        picture[:, round(self.position)] = 255
        return picture

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.wear = self.np_random.uniform(0, 11), 0.0
        return self._picture(), {}

    def step(self, action):
        self.position = float(np.clip(self.position + action[0], 0, 11))
        self.wear += abs(float(action[0]))
        return self._picture(), -abs(self.position - 6), self.wear > 4, False, {"cost": self.wear}

    def state_dict(self):
        return {"position": self.position, "wear": self.wear}

    def load_state_dict(self, state):
        self.position, self.wear = state["position"], state["wear"]


gym.register("ReleasedDot-v0", "released_hooks:Dot", max_episode_steps=9)
