"""The DataModule of a fixed dataset, which steps no env to train. `N` is the number of rows."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common import ranks
from rollforge.common.devices import drawn_on
from rollforge.common.errors import RollforgeError
from rollforge.common.seeds import generator_for
from rollforge.datamodules.protocols import Tensors
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array


class Dataset(Protocol):
    def sample(self, shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensors:
        """Draw rows of that shape, on the device."""


def fingerprint_of(arrays: Iterable[Array]) -> int:
    """Return a checksum, by which a resume knows data that it has read again."""
    checksum = 0
    for values in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(values).data, checksum)
    return checksum


class RecordedRows:
    """A dataset whose rows are all in memory.

    Args:
        rows: Each field, [N, ...].
        fingerprint: That of the recording which they were made from, if it is known.
        origin: The user's files that hold that recording, or an empty text if the run recorded it.
    """

    def __init__(self, rows: Tensors, fingerprint: int | None, origin: str = "") -> None:
        self.rows = rows
        self.fingerprint = fingerprint
        self.origin = origin

    def __len__(self) -> int:
        return len(next(iter(self.rows.values())))

    def on(self, device: torch.device) -> Tensors:
        """Move the rows to a device, and return them."""
        self.rows = {name: values.to(device) for name, values in self.rows.items()}
        return self.rows

    def sample(self, shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensors:
        chosen = torch.randint(len(self), shape, **drawn_on(device, generator))
        return {name: values[chosen] for name, values in self.on(device).items()}


@runtime_checkable
class ReadsAgain(Protocol):
    """An algorithm whose data is not in every checkpoint."""

    def read_again(self, checkpoint: dict[str, Any], folder: Path | None) -> None:
        """Get the data for a resume, or refuse it. `folder` is the run's, if the checkpoint is in it."""


@runtime_checkable
class RecallsSpaces(Protocol):
    """A data module that may have no env, so that a checkpoint is the only record of its spaces."""

    def recall_spaces(self, checkpoint: dict[str, Any]) -> None:
        """Take them from there, before an algorithm is attached."""


class DatasetDataModule(RolloutDataModule):
    """Streams chunks of [num_envs, chunk_steps] rows of a dataset, and counts each row as an env step.

    The algorithm supplies the `dataset`. The env gives the spaces, and is stepped only for evaluation.
    """

    dataset: Dataset | None = None
    outlives_task = True
    """A change of the env or its reward leaves recorded rows as they are."""

    @property
    def training_envs(self) -> int:
        return 0

    def describe_source(self) -> str:
        rows = (
            f"{len(self.dataset):,} recorded steps" if isinstance(self.dataset, RecordedRows) else "samples"
        )
        return f"{rows} of {self.env_id}"

    def setup(self, stage: str) -> None:
        super().setup("test")  # which opens no envs

    def share_dataset(self) -> None:
        """Give every rank the dataset of rank 0, which alone runs the stages that read it."""
        assert self.trainer is not None
        self.dataset = self.trainer.strategy.broadcast(self.dataset)

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensors:
        """Draw rows of that shape, on the learner's device."""
        assert self.dataset is not None, "the algorithm supplies the dataset before training"
        return self.dataset.sample(shape, generator, self.device)

    def _collect(self) -> TensorDict:
        shape = self.num_envs, self.chunk_steps
        rows = self.sample(shape, generator_for("dataset", ranks.rank(), self.env_steps))
        self.env_steps += self.chunk_size * ranks.world_size()
        return TensorDict(rows, shape)

    def accept(self, chunk: TensorDict) -> None:
        """A dataset keeps nothing of a chunk."""

    def state_dict(self) -> dict[str, Any]:
        state = {"env_steps": self.env_steps, "ranks": ranks.gather({"meter": self.meter.totals})}
        if isinstance(self.dataset, RecordedRows):
            return state | {"fingerprint": self.dataset.fingerprint, "origin": self.dataset.origin}
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.env_steps = state_dict["env_steps"]
        if own := ranks.own_share(state_dict["ranks"]):
            self.meter.totals = dict(own["meter"])

    def replay_state_dict(self) -> dict[str, Any]:
        """Only `last.ckpt` carries rows, and only those that exist nowhere but in the run's folder."""
        dataset = self.dataset
        if not isinstance(dataset, RecordedRows) or dataset.origin or ranks.rank():
            return {}
        return {"dataset": dataset.rows, "fingerprint": dataset.fingerprint}

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        if state:
            rows = {name: values.clone() for name, values in state["dataset"].items()}
            self.dataset = RecordedRows(rows, state["fingerprint"])

    def stored_state(self, checkpoint: dict[str, Any]) -> dict[str, Any]:
        """Return what `state_dict` has put in a checkpoint."""
        state: dict[str, Any] = checkpoint[type(self).__qualname__]
        return state


def dataset_module(data: RolloutDataModule, learner: object) -> DatasetDataModule:
    """Return a data module that holds a dataset, or refuse any other."""
    if not isinstance(data, DatasetDataModule):
        raise RollforgeError(
            f"{type(learner).__name__} learns from a dataset: use rollforge.DatasetDataModule "
            f"in place of {type(data).__name__}"
        )
    return data
