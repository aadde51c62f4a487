"""The usual protocol for training on Atari games (Mnih et al. 2015)."""

import numpy as np
from lightning.pytorch import Callback
from tensordict import TensorDict
from torch import Tensor

from rollforge.datamodules.protocols import StepContext


class AtariProtocol(Callback):
    """Changes only what the algorithm learns from. Logged and evaluated returns are whole games' scores."""

    fixed_settings = ("clip_rewards", "end_on_life_loss")

    def __init__(self, clip_rewards: bool = True, end_on_life_loss: bool = True) -> None:
        """
        Args:
            clip_rewards: Learn from each reward's sign.
            end_on_life_loss: Learn as if the episode had terminated wherever `info["lives"]` falls. The game
                itself goes on.
        """
        self.clip_rewards = clip_rewards
        self.end_on_life_loss = end_on_life_loss

    def on_env_step(self, context: StepContext) -> None:
        if context.training and self.end_on_life_loss:
            step, lives = context.step, context.step.info["lives"]
            lost = lives < context.memory.get("lives", lives)
            context.transition["terminated"] = context.transition["terminated"] | lost
            context.memory["lives"] = np.where(step.terminated | step.truncated, 0.0, lives)

    def on_reward(self, steps: TensorDict) -> Tensor:
        reward: Tensor = steps["reward"]
        return reward.sign() if self.clip_rewards else reward
