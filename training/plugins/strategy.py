"""Several ranks, without `DistributedDataParallel`."""

from datetime import timedelta

import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

USUAL_TIMEOUT = timedelta(minutes=30)
TIMEOUT_FOR_STAGES = timedelta(days=365)


class FlatAllReduceStrategy(DDPStrategy):
    """Lightning's DDP launcher and process group, around a module that is left unwrapped.

    The wrapper allows one backward pass per step and cannot be traced. `Adam.gradients` instead
    averages each flat gradient with one all-reduce.

    Args:
        after_stages: The first rank joins only after the run's stages, so the others wait for as long as
            those take. Once all have joined, a rank that hangs is noticed as soon as ever.
    """

    def __init__(self, after_stages: bool = False) -> None:
        super().__init__(timeout=TIMEOUT_FOR_STAGES if after_stages else USUAL_TIMEOUT)

    def configure_ddp(self) -> None:
        assert self.model is not None and dist.group.WORLD is not None
        for tensor in self.model.state_dict().values():
            if isinstance(tensor, Tensor):  # a module's extra state may be anything
                dist.broadcast(tensor, src=0)
        dist.group.WORLD.set_timeout(USUAL_TIMEOUT)
