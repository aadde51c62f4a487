"""Episodes of a policy that is being trained."""

from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.recording import record
from rollforge.modules.core.algorithm import Algorithm


def rollout_in_fresh_envs(
    algorithm: Algorithm, count: int, seed: int, noise: float = 0.0
) -> list[Demonstration]:
    """Record episodes with sampled actions, in envs of their own, and leave the run's generators alone."""
    state, compiled = algorithm.generator.get_state(), algorithm.explorer.enabled
    algorithm.generator.manual_seed(seed)
    algorithm.explorer.enabled = False  # another number of envs would be compiled anew
    try:
        with isolate_rng(include_cuda=False):
            return record(algorithm.data, algorithm, count, seed, "policy", noise)
    finally:
        algorithm.generator.set_state(state)
        algorithm.explorer.enabled = compiled
