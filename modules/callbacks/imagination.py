"""MBPO's buffer of imagined transitions."""

from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.errors import require_fraction, require_positive
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.protocols import WorldModel


@dataclass
class Imagination:
    """Feed the algorithm transitions imagined after each fit, as MBPO does.

    Args:
        rollouts: Real states that are rolled out after each fit.
        retain: The buffer holds this many fits' worth of rollouts, at the current horizon.
        real_ratio: The share of each batch that stays real, rounded down to whole rows.
    """

    rollouts: int = 100_000
    retain: int = 4
    real_ratio: float = 0.05

    def __post_init__(self) -> None:
        require_positive(rollouts=self.rollouts, retain=self.retain)
        require_fraction(real_ratio=self.real_ratio)


@torch.no_grad()
def roll_out(
    model: WorldModel, policy: Algorithm, observation: Tensor, generator: torch.Generator
) -> TensorDict:
    """Return `model.horizon` steps from each observation, on the CPU. Terminated rows drop out."""
    steps = []
    for _ in range(model.horizon):
        noise = policy.exploration_noise(len(observation)).to(observation.device)
        action = policy.explore(observation, noise)["action"]  # eagerly, since the number of rows varies
        draw = torch.rand((), generator=generator).to(observation.device)
        reward, next_observation, terminated = model.step(observation, action, draw)
        step = {
            "observation": observation,
            "action": action,
            "reward": reward,
            "next_observation": next_observation,
            "terminated": terminated,
        }
        steps.append(TensorDict(step, batch_size=[len(observation)]).cpu())
        observation = next_observation[~terminated]
        if not len(observation):
            break
    return TensorDict.cat(steps)
