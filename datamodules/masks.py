"""Fetching the action masks of a batch of `B` envs. `M` is the number of options of all choices."""

import numpy as np

from rollforge.common.errors import RollforgeError
from rollforge.envs.base import Array, EnvSpec, VectorEnv


def fetch_masks(envs: VectorEnv, spec: EnvSpec, reached: Array, observation: Array) -> tuple[Array, Array]:
    """Return the masks, [B, M], where the latest step led, and where the envs act next."""
    assert spec.action_mask is not None
    if spec.action_mask == "observation":
        there, next_ = spec.mask_in(reached), spec.mask_in(observation)
    else:
        there, next_ = envs.action_masks(spec.action_mask).swapaxes(0, 1)
    if envs.resting is not None:  # they ignore their actions, and a final state may allow none
        next_ = next_ | envs.resting[:, None]
    return there, next_


def require_an_option(mask: Array, spec: EnvSpec) -> None:
    starts = np.cumsum([0, *spec.action_choices[:-1]])
    for env in np.flatnonzero(~np.logical_or.reduceat(mask, starts, axis=1).all(1)):
        raise RollforgeError(
            f"the action mask of env {env} allows no action, but its episode has not ended: "
            "end the episode there, or allow an action that does nothing"
        )
