"""Several ranks, without `DistributedDataParallel`."""

import sys

import torch.distributed as dist
from lightning.pytorch.strategies import DDPStrategy

from rollforge.common import ranks
from rollforge.common.local_sum import LocalSum


class FlatAllReduceStrategy(DDPStrategy):
    """Lightning's DDP launcher and process group, around a module that is left unwrapped.

    The wrapper allows one backward pass per step and cannot be traced. `Adam.gradients` instead
    averages each flat gradient with one all-reduce.
    """

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in self.model.state_dict().values():
            dist.broadcast(tensor, src=0)
        if self.num_nodes == 1 and self.root_device.type == "cpu" and sys.platform == "linux":
            ranks.local_sum = LocalSum()

    def teardown(self) -> None:
        if ranks.local_sum:
            ranks.local_sum.close()
        ranks.local_sum = None
        super().teardown()
