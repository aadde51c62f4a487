"""The DataModule that learns from a recording alone. `N` is the batch size."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from tensordict import TensorDict

from rollforge.common import ranks
from rollforge.common.errors import require
from rollforge.common.memory import Needs
from rollforge.common.seeds import seed_for
from rollforge.datamodules.dataset import DatasetDataModule
from rollforge.datamodules.demonstrations.columns import Columns
from rollforge.datamodules.demonstrations.files import read_files
from rollforge.datamodules.demonstrations.flat import FlatEpisodes
from rollforge.datamodules.demonstrations.spaces import infer_spaces
from rollforge.datamodules.transitions import Recording
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.factories.base import EnvFactory
from rollforge.envs.factories.selection import factory_for
from rollforge.envs.factories.spaces_only import SpacesOnly
from rollforge.envs.spaces.inference import Ability

_MOST_CHUNK_STEPS, _ENTRIES_PER_CHUNK = 100, 2**24


class OfflineDataModule(DatasetDataModule):
    """Streams the batches of several gradient steps as one chunk. A run's steps are then gradient steps."""

    fixed_settings = (*DatasetDataModule.fixed_settings, "held_out", "discrete_actions", "action_bounds")

    def __init__(
        self,
        env_id: str | None = None,
        *,
        path: str | list[str] | None = None,
        columns: Columns | None = None,
        held_out: float = 0.1,
        discrete_actions: bool | None = None,
        action_bounds: list[float | list[float]] | None = None,
        chunk_steps: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            env_id: A Gymnasium id, to evaluate in and to take the spaces from. Null takes them from the data.
            path: The recordings: .npz, HDF5, CSV or Parquet files, folders of them, or Minari datasets.
            columns: Which columns of a table hold what.
            held_out: The share of the episodes that is never learned from, and shows overfitting.
            discrete_actions: Without an env, whether actions are options or amounts. Null takes a few whole
                numbers for options.
            action_bounds: Without an env, [low, high], each a number or a list. Null takes the data's range.
            chunk_steps: Gradient steps in one iteration. Null takes 100, or fewer for large observations.
        """
        super().__init__(env_id or "", num_envs=1, chunk_steps=chunk_steps or _MOST_CHUNK_STEPS, **kwargs)
        require(path, "learning from a recording needs --data.path")
        require(0 <= held_out < 1, f"data.held_out must be 0 or more and below 1, but is {held_out}")
        require(
            env_id or not (self.env_kwargs or self.eval_env_kwargs or self.wrappers),
            "data.env_kwargs and data.wrappers need data.env_id",
        )
        self.paths = [path] if isinstance(path, str) else path or []
        self.columns = columns
        self.held_out = held_out
        self.discrete_actions = discrete_actions
        self.action_bounds = action_bounds
        self._chooses_chunk_steps = chunk_steps is None
        self._own_spaces: SpacesOnly | None = None
        """Those that came from the data, if training had no env."""
        self._files: list[FlatEpisodes] = []
        self.recording: Recording | None = None
        self.column_names: dict[str, list[str]] = {}
        """A table's name for each entry of its `observations` and `actions`."""

    def _read(self, factory: EnvFactory | None) -> list[FlatEpisodes]:
        codec = factory.codec if factory else None
        return [each for path in self.paths for each in read_files(path, codec, self.columns, True)]

    @functools.cached_property
    def factory(self) -> EnvFactory:
        if self.env_id:
            require(
                self._own_spaces or (self.discrete_actions is None and not self.action_bounds),
                "data.discrete_actions and data.action_bounds do not apply with an env, which has its spaces",
            )
            return factory_for(self.env_id, self.env_kwargs, self.wrappers, self.trial)
        if not self._own_spaces:
            self._files = self._read(None)
            self._own_spaces = infer_spaces(self._files, self.discrete_actions, self.action_bounds)
        return self._own_spaces

    def recall_spaces(self, checkpoint: dict[str, Any]) -> None:
        if stored := checkpoint.get(type(self).__qualname__, {}).get("spaces"):
            self._own_spaces = SpacesOnly.from_state_dict(stored)

    def read_spaces(self, abilities: Collection[Ability]) -> EnvSpec:
        """A policy that has learned without an env keeps the recording's bounds, in any env that has room."""
        spec = super().read_spaces(abilities)
        own = self._own_spaces.spec if self._own_spaces else spec
        if len(own.action_low) != len(spec.action_low):
            return spec
        below, above = (
            np.subtract(own.action_low, spec.action_low),
            np.subtract(spec.action_high, own.action_high),
        )
        fits = (np.minimum(below, above) >= -1e-6 * np.subtract(own.action_high, own.action_low)).all()
        return (
            dataclasses.replace(spec, action_low=own.action_low, action_high=own.action_high)
            if fits
            else spec
        )

    def prepare_batches(self, batch_size: int, to_raw: Callable[[Array], Array]) -> None:
        """Read the files, once. `to_raw` turns the env's actions into the policy's."""
        self._batch_size = batch_size
        if self._chooses_chunk_steps:
            fitting = _ENTRIES_PER_CHUNK // (batch_size * self.spec.observation_size)
            self.chunk_steps = max(1, min(_MOST_CHUNK_STEPS, fitting))
        if self.recording:
            return
        files = self._files or self._read(self.factory)
        self.column_names = files[0].columns
        self.recording = Recording(files, self.spec, to_raw)
        is_held = _held_out_steps(self.recording.ends, self.held_out)
        steps = np.arange(len(is_held), dtype=np.min_scalar_type(-2 * len(is_held)))
        self.training_steps = steps[self.recording.usable & ~is_held]
        self.held_out_steps = steps[self.recording.usable & is_held]
        require(len(self.training_steps), "data.held_out leaves no step to learn from: lower it")

    def describe_source(self) -> str:
        assert self.recording is not None
        return (
            f"{self.recording.size:,} recorded steps in {len(self.recording.ends):,} episodes "
            f"({len(self.held_out_steps):,} steps held out)"
        )

    def explain_spaces(self) -> list[str]:
        lines = super().explain_spaces()
        for role, names in self.column_names.items():
            lines.append(f"The {role} are the columns {', '.join(names)} (data.columns.{role}).")
        if not self.env_id:
            lines.append(
                f"Actions lie in {self.factory.spaces[1]} (data.discrete_actions, data.action_bounds)."
            )
        return lines

    def memory_needs(self) -> Needs:
        """The readers check the files' own size."""
        return {}

    def draw(self, among: Array, count: int, purpose: str, *keys: int) -> Array:
        """Return some of the steps `among`, which depend only on the run's seed and the arguments."""
        return among[np.random.default_rng(seed_for(purpose, *keys)).integers(len(among), size=count)]

    def take(self, steps: Array) -> TensorDict:
        """Return transitions as a chunk of [steps, 1], in which no step has a neighbour."""
        assert self.recording is not None
        return self.recording.take(steps[:, None])

    def _collect(self) -> TensorDict:
        updates = self.chunk_steps * ranks.world_size()  # as in any run, each rank adds to the count
        rows = updates * self._batch_size
        steps = self.draw(self.training_steps, rows, "dataset", ranks.rank(), self.env_steps)
        self.env_steps += updates
        return self.take(steps)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "fingerprint": self.recording and self.recording.fingerprint,
            "spaces": self._own_spaces and self._own_spaces.state_dict(),
        }

    def require_same_recording(self, checkpoint: dict[str, Any]) -> None:
        assert self.recording is not None
        require(
            self.stored_state(checkpoint)["fingerprint"] == self.recording.fingerprint,
            "data.path does not hold the steps that it did in this run: put those back, or start a run with "
            "--run.init_from",
        )


def _held_out_steps(ends: Array, share: float) -> Array:
    """Flag whole episodes, spread evenly. Where they are too few for that, flag the end of each."""
    lengths = np.diff(ends, prepend=0)
    is_held = np.diff(np.floor(np.arange(len(ends) + 1) * share + 0.5)) > 0
    if share * len(ends) >= 1 and not is_held.all():
        return np.repeat(is_held, lengths)
    tails = (lengths * share).astype(np.int64)
    return np.repeat(np.tile([False, True], len(ends)), np.stack([lengths - tails, tails], 1).ravel())
