"""Episodes of a policy that is being trained."""

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.recording import record
from rollforge.modules.core.algorithm import Algorithm


def rollout_in_fresh_envs(
    algorithm: Algorithm, count: int, seed: int, noise: float = 0.0
) -> list[Demonstration]:
    """Record episodes with sampled actions, in envs of their own, and leave the run's generators alone."""
    with algorithm.sampling(torch.Generator().manual_seed(seed)), isolate_rng(include_cuda=False):
        return record(algorithm.data, algorithm, count, seed, "policy", noise)
