"""The short trial of an env before a run, which names a broken one and finds its action masks."""

import numpy as np

from rollforge.envs.backends.gymnasium import InProcessEnvs
from rollforge.envs.backends.held_batch import HeldBatch
from rollforge.envs.base import MaskSource
from rollforge.envs.spaces.masks import plain_action


def try_out(envs: InProcessEnvs | HeldBatch) -> dict[MaskSource, int]:
    """Reset the envs and take one step. Return the length of each mask beside the observation."""
    observations, masks = envs.reset(0), envs.offered_masks()
    actions = [
        plain_action(envs.spec, seen, {source: rows[i] for source, rows in masks.items()})
        for i, seen in enumerate(observations)
    ]
    envs.step(np.stack(actions))
    envs.state_dict()
    return {source: rows.shape[1] for source, rows in (envs.offered_masks() | masks).items()}
