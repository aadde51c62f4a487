"""Several ranks, without `DistributedDataParallel`."""

import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy


class FlatAllReduceStrategy(DDPStrategy):
    """Lightning's DDP launcher and process group, around a module that is left unwrapped.

    The wrapper allows one backward pass per step and cannot be traced. `Adam.gradients` instead
    averages each flat gradient with one all-reduce.
    """

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in self.model.state_dict().values():
            dist.broadcast(tensor, src=0)
