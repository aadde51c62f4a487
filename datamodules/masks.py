"""Fetching the action masks of a batch of `B` envs. `M` is the number of options of all choices."""

import numpy as np

from rollforge.common.errors import RollforgeError
from rollforge.envs.base import Array, EnvSpec, VectorEnv


def fetch_masks(envs: VectorEnv, spec: EnvSpec, reached: Array, observation: Array) -> tuple[Array, Array]:
    """Return the masks, [B, M], where the latest step led, and where the envs act next."""
    assert spec.action_mask is not None
    if spec.action_mask == "observation":
        return spec.mask_in(reached), spec.mask_in(observation)
    masks = envs.action_masks(spec.action_mask)
    return masks[:, 0], masks[:, 1]


def require_an_option(mask: Array, spec: EnvSpec) -> None:
    starts = np.cumsum([0, *spec.action_choices[:-1]])
    for env in np.flatnonzero(~np.logical_or.reduceat(mask, starts, axis=1).all(1)):
        raise RollforgeError(
            f"the action mask of env {env} allows no action, but its episode has not ended: "
            "end the episode there, or allow an action that does nothing"
        )
