"""Lightning's average of the weights: it is scored and stored, and never trained from."""

import contextlib
import copy
from collections.abc import Iterator

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

from rollforge.modules.core.algorithm import Algorithm, algorithm_of


@contextlib.contextmanager
def stored_weights(algorithm: Algorithm) -> Iterator[None]:
    """Give the algorithm the weights that a checkpoint would hold, which may be Lightning's average."""
    with contextlib.ExitStack() as stack:
        for averaging in algorithm.hooks(WeightAveraging):
            averaging.on_validation_epoch_start(algorithm.trainer, algorithm)
            stack.callback(averaging.on_validation_epoch_end, algorithm.trainer, algorithm)
        yield


class KeepTrainedWeights(Callback):
    """Undoes the copy of the average over the trained weights, with which Lightning ends a run.

    `last.ckpt` is saved after that, and a longer run goes on from its trained weights and counters.
    """

    def __init__(self) -> None:
        self._trained: dict[str, Tensor] = {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if algorithm_of(trainer).hooks(WeightAveraging):
            self._trained = copy.deepcopy(pl_module.state_dict())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._trained:
            pl_module.load_state_dict(self._trained)
