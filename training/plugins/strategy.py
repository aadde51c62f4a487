"""Several ranks, without `DistributedDataParallel`."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.errors import require
from rollforge.modules.core.optimizer import Adam

USUAL_TIMEOUT = timedelta(minutes=30)
TIMEOUT_FOR_STAGES = timedelta(days=365)


def _average_gradients(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Give each parameter the mean of the ranks' gradients. One that no rank has used keeps none."""
    parameters = [each for group in optimizer.param_groups for each in group["params"] if each.requires_grad]
    parts = [torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for x in parameters]
    used = parts[0].new_tensor([each.grad is not None for each in parameters])
    means = ranks.mean_over_ranks(torch.cat([*(part.reshape(-1) for part in parts), used]))
    *gradients, used = means.split([*(part.numel() for part in parts), len(parameters)])
    for parameter, gradient, is_used in zip(parameters, gradients, used.tolist(), strict=True):
        parameter.grad = gradient.view_as(parameter).to(parameter.dtype) if is_used else None


class FlatAllReduceStrategy(DDPStrategy):
    """Lightning's DDP launcher and process group, around a module that is left unwrapped.

    The wrapper allows one backward pass per step and cannot be traced. `Adam.gradients` instead
    averages each flat gradient with one all-reduce, and an optimiser from `torch.optim` gets the same
    before each of its steps.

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

    def setup_optimizers(self, trainer: Trainer) -> None:
        super().setup_optimizers(trainer)
        for optimizer in (each for each in self.optimizers if not isinstance(each, Adam)):
            require(
                not isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam),
                f"the optimiser {type(optimizer).__name__} cannot share its steps: set trainer.devices 1",
            )
            optimizer.register_step_pre_hook(_average_gradients)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        output = super().training_step(*args, **kwargs)
        assert self.lightning_module is not None
        if self.lightning_module.global_step.bit_count() == 1:  # ever more rarely
            self._require_equal_weights(self.lightning_module)
        return output

    def _require_equal_weights(self, module: torch.nn.Module) -> None:
        """Stop a run whose weights are changed by other means than the optimisers that we know."""
        sizes = ranks.gather({name: x.detach().abs().sum().item() for name, x in module.named_parameters()})
        for name, first in sizes[0].items():
            require(
                all(abs(each[name] - first) <= 1e-4 * first for each in sizes),
                f"the ranks' weights have drifted apart, at {name}: change weights only through the "
                "optimisers that configure_optimizers returns, or set trainer.devices 1",
            )
