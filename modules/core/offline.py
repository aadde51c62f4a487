"""What algorithms that learn from a recording alone share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, cast

import torch
from lightning.pytorch import Trainer
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import batch_on
from rollforge.common.errors import require, require_positive
from rollforge.common.modes import eval_mode
from rollforge.datamodules.offline import OfflineDataModule
from rollforge.datamodules.protocols import TRANSITION, EnvStepHook
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import Array
from rollforge.modules.core.hooks import RewardHook, reward_fields
from rollforge.modules.core.targets import WithTargets
from rollforge.results.departures import Departures

_HELD_OUT_BATCHES = 4
_REPORTED_STEPS = 10_000


class OfflineAlgorithm(WithTargets):
    """A subclass's `learn` loops over `batches(chunk)`, and its `losses` are logged on held-out steps too."""

    data_class: ClassVar[type[OfflineDataModule]] = OfflineDataModule

    def __init__(self, *, batch_size: int = 256, compile: bool | Literal["auto"] = "auto") -> None:
        """
        Args:
            batch_size: Transitions in an update, on each rank.
            compile: Record each step once, and replay it. On a GPU, `auto` does so only on long runs.
        """
        super().__init__(compile)
        require_positive(batch_size=batch_size)
        self.batch_size = batch_size

    def losses(self, *args: Any, **transitions: Any) -> dict[str, Tensor]:
        """Return the losses of a batch by the names that they are logged under, and change nothing."""
        raise NotImplementedError

    @property
    def data(self) -> OfflineDataModule:
        return cast(OfflineDataModule, super().data)

    def check(self, data: RolloutDataModule) -> None:
        require(
            isinstance(data, self.data_class),
            f"{type(self).__name__} learns from a recording: use rollforge.OfflineDataModule",
        )

    def attach(self, data: RolloutDataModule, training: bool = True) -> None:
        super().attach(data, training)
        if training:
            self.data.prepare_batches(self.batch_size, self.to_env.to_raw)

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        for each in callbacks:
            needs_env = reward_fields(each) if isinstance(each, RewardHook) else isinstance(each, EnvStepHook)
            require(
                not needs_env,
                f"{type(each).__name__} needs fresh experience, and {type(self).__name__} collects none",
            )
        super().check_callbacks(callbacks)

    def read_again(self, checkpoint: dict[str, Any], folder: Path | None) -> None:
        """See `datamodules.dataset.ReadsAgain`."""
        self.data.require_same_recording(checkpoint)

    def _transitions(self, chunk: TensorDict) -> dict[str, Tensor]:
        return {name: chunk[name][:, 0] for name in (*TRANSITION, "action_mask") if name in chunk}

    def batches(self, chunk: TensorDict) -> Iterator[dict[str, Tensor]]:
        """Yield the batch of each gradient step."""
        parts = {name: values.split(self.batch_size) for name, values in self._transitions(chunk).items()}
        for values in zip(*parts.values(), strict=True):
            yield dict(zip(parts, values, strict=True))

    def training_step(self, chunk: TensorDict) -> None:
        super().training_step(chunk)
        data = self.data
        if len(data.held_out_steps):
            steps = data.draw(
                data.held_out_steps, _HELD_OUT_BATCHES * self.batch_size, "held out", data.env_steps
            )
            held_out = batch_on(data.take(steps), self.device)
            with torch.no_grad(), eval_mode(self):
                batch = self._transitions(self.reward_pipeline.applied_apart(self, held_out))
                metrics = self.losses(**batch) | {"action_gap": self._action_gap(batch)}
            self.record({f"held_out/{name}": value for name, value in metrics.items()})

    def _chosen(self, batch: dict[str, Tensor]) -> Tensor:
        inputs: dict[str, Tensor] = {
            name: batch[name] for name in ("observation", "action_mask") if name in batch
        }
        return self.policy_step(inputs, {}, {})[0]["action"]

    def _action_gap(self, batch: dict[str, Tensor]) -> Tensor:
        chosen, recorded = self._chosen(batch), batch["action"]
        if self.spec.discrete:
            return (chosen != recorded).float().mean()
        spread = recorded.std(0, correction=0)
        gaps = (chosen - recorded).abs().mean(0) / spread
        return torch.where(spread > 0, gaps, 0.0).mean()

    def _in_env_terms(self, raw: Tensor) -> Array:
        """Return actions as the env takes them, [steps, entries]."""
        parts = self.data.factory.codec.split_actions(self.to_env(raw.numpy(force=True)))
        return torch.cat(
            [torch.from_numpy(x).reshape(len(raw), -1).double() for x in parts.values()], 1
        ).numpy()

    @torch.no_grad()
    def report(self, trainer: Trainer, folder: Path) -> dict[str, Any]:
        """Say where the policy leaves the recorded actions. See `training.callbacks.summary.Reports`."""
        data = self.data
        assert data.recording is not None
        among = data.held_out_steps if len(data.held_out_steps) else data.training_steps
        count = min(_REPORTED_STEPS, data.chunk_steps * self.batch_size)
        steps = among[:: -(-len(among) // count)]
        recorded = self._transitions(data.take(steps))
        with eval_mode(self):
            chosen = self._chosen(self._transitions(batch_on(data.take(steps), self.device)))
        departures = Departures(
            self.spec,
            data.column_names,
            recorded["observation"].numpy(),
            self._in_env_terms(recorded["action"]),
            self._in_env_terms(chosen),
        )
        return departures.report(folder, [data.recording.place_of(step) for step in steps.tolist()])
