"""Rollouts in a world model, and MBPO's buffer of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import batch_on, for_saving
from rollforge.common.errors import require_fraction, require_positive
from rollforge.common.modes import eval_mode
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


class ImaginedReplay:
    """The newest imagined transitions."""

    def __init__(self) -> None:
        self._rows = TensorDict(batch_size=[0])

    def __len__(self) -> int:
        return len(self._rows)

    def extend(self, fresh: TensorDict, capacity: int) -> None:
        room = capacity - len(fresh)
        self._rows = TensorDict.cat([self._rows[-room:], fresh]) if len(self) and room else fresh

    def fill(self, batch: TensorDict, real_ratio: float, draw: dict[str, Any]) -> None:
        """Overwrite all but the first rows of each batch, [updates, N]. `draw` comes from `drawn_on`."""
        real = int(real_ratio * batch.shape[-1])
        imagined = self._rows[torch.randint(len(self), (*batch.shape[:-1], batch.shape[-1] - real), **draw)]
        for name, values in batch.items():  # an imagined row has no further fields, and no next step
            values[:, real:] = imagined.get(name, 0)

    def state_dict(self) -> dict[str, Any]:
        return {name: for_saving(values) for name, values in self._rows.items()}

    def load_state_dict(self, state: dict[str, Any], device: torch.device) -> None:
        self._rows = batch_on(TensorDict(state, batch_size=[len(state.get("reward", ()))]).clone(), device)


@torch.no_grad()
def roll_out(model: Step, policy: Algorithm, observation: Tensor, horizon: int) -> TensorDict:
    """Return `horizon` steps from each observation. Terminated rows drop out."""
    steps = []
    for _ in range(horizon):
        noise = policy.exploration_noise(len(observation)).to(observation.device)
        with eval_mode(policy):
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
