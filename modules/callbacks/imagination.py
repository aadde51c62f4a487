"""MBPO's buffer of imagined transitions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.errors import require_fraction, require_positive
from rollforge.modules.core.algorithm import Algorithm

Step = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
"""From observations and actions to rewards, next observations and terminations."""


@dataclass
class Imagination:
    """Feed the algorithm transitions imagined after each fit, as MBPO does.

    Args:
        rollouts: Real states that are rolled out after each fit.
        retain: The buffer holds this many fits' worth of rollouts, at the current horizon.
        real_ratio: The share of each batch that stays real, rounded down to whole rows.
        sample_noise: Sample each step from the elite's Gaussian, as the paper does. Else take its mean,
            as DI-engine does.
    """

    rollouts: int = 100_000
    retain: int = 4
    real_ratio: float = 0.05
    sample_noise: bool = False

    def __post_init__(self) -> None:
        require_positive(rollouts=self.rollouts, retain=self.retain)
        require_fraction(real_ratio=self.real_ratio)


@torch.no_grad()
def roll_out(model: Step, policy: Algorithm, observation: Tensor, horizon: int) -> TensorDict:
    """Return `horizon` steps from each observation. Terminated rows drop out."""
    steps = []
    for _ in range(horizon):
        noise = policy.exploration_noise(len(observation)).to(observation.device)
        action = policy.explore(observation, noise)["action"]  # eagerly, since the number of rows varies
        reward, next_observation, terminated = model(observation, action)
        step = {
            "observation": observation,
            "action": action,
            "reward": reward,
            "next_observation": next_observation,
            "terminated": terminated,
        }
        steps.append(TensorDict(step, batch_size=[len(observation)]))
        observation = next_observation[~terminated]
        if not len(observation):
            break
    return TensorDict.cat(steps)


@torch.no_grad()
def rollout_errors(model: Step, real: TensorDict, starts: Tensor, horizon: int, scale: Tensor) -> list[float]:
    """Return the mean squared error of the observation after 1, 2, ... steps under the real actions.

    A rollout follows the rows of `real` from one of `starts`, for as long as each row begins where the
    last one ended. Errors are in units of `scale`. The list stops early if no rollout goes on.
    """
    errors: list[float] = []
    rows, observation = starts, real["observation"][starts]
    while len(rows) and len(errors) < horizon:
        reached, truth = model(observation, real["action"][rows])[1], real["next_observation"][rows]
        errors.append(((reached - truth) / scale).square().mean().item())
        following = (rows + 1) % len(real)
        goes_on = (real["observation"][following] == truth).all(-1) & ~real["terminated"][rows]
        rows, observation = following[goes_on], reached[goes_on]
    return errors
