"""When checkpoints are written, and what each holds."""

import shlex
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from rollforge.common import ranks
from rollforge.common.errors import RollforgeError, Stopped, log
from rollforge.common.io import stored_file
from rollforge.common.ranks import SharedFailure
from rollforge.datamodules.protocols import HoldsReplay
from rollforge.modules.core.algorithm import data_of, is_due
from rollforge.modules.core.hooks import AuxiliaryModel
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.callbacks.task import TaskKeeper
from rollforge.training.stop_signals import StopSignals

MAX_SECONDS_UNSAVED = 600.0
"""The most training that a crash or a power cut may cost."""


def _is_between_iterations(trainer: Trainer) -> bool:
    progress = trainer.fit_loop.epoch_loop.batch_progress.state_dict()["current"]
    return bool(progress["ready"] == progress["processed"])


def _has_sound_weights(trainer: Trainer) -> bool:
    """An env may fail because of a policy that has diverged, and its own NaNs may reach a normaliser."""
    module = trainer.lightning_module
    models = [each for each in trainer.callbacks if isinstance(each, AuxiliaryModel)]  # type: ignore[attr-defined]
    others = [*module.buffers(), *(tensor for model in models for tensor in model.tensors())]
    finite = all(weight.isfinite().all() for weight in module.parameters())
    return finite and not any(tensor.isnan().any() for tensor in others)


class Checkpoints(Checkpoint):
    """Keeps `last.ckpt`, `best.ckpt` and, if asked, `step-<env steps>.ckpt`.

    Each is written between two iterations, where the whole state is consistent. So a signal
    only raises a flag, on which the ranks agree once the iteration is over. A failure that leaves the
    latest iteration whole, as an env's does, is followed by a save of that iteration.
    """

    def __init__(
        self,
        folder: Path,
        evaluation: Evaluation,
        task: TaskKeeper,
        every: int | None,
        keep_every: int | None = None,
        save_replay: bool = True,
    ) -> None:
        self.folder = folder
        self._evaluation = evaluation
        self.every = every
        self.keep_every = keep_every
        self.save_replay = save_replay
        self._with_replay = self._ending = False
        self._task = task
        self._signals = StopSignals()
        self._saved_steps: int | None = None
        self._saved_at = self._iteration_ended_at = 0.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.folder = Path(trainer.strategy.broadcast(str(self.folder)))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._signals.listen()
        self._saved_steps = data_of(trainer).env_steps
        self._saved_at = self._iteration_ended_at = time.monotonic()
        if not (trainer.ckpt_path and trainer.strategy.broadcast((self.folder / "last.ckpt").exists())):
            self._save_best(trainer)
            self._save_last(trainer)

    @property
    def received_signal(self) -> int:
        """A stop signal that has come, or 0. One that comes in the last iteration lets the run end."""
        return self._signals.received

    def _is_overdue(self) -> bool:
        """Whether one more iteration like the latest would leave too much unsaved."""
        now = time.monotonic()
        iteration = now - self._iteration_ended_at
        self._iteration_ended_at = now
        return now + iteration - self._saved_at >= MAX_SECONDS_UNSAVED

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if is_due(trainer, self.keep_every):
            trainer.save_checkpoint(
                self.folder / f"step-{data_of(trainer).env_steps}.ckpt", weights_only=False
            )
        self._ending = trainer.should_stop
        if self._ending:
            return  # `on_train_end` saves, once the final evaluation and the summary are done
        self._save_best(trainer)
        number, overdue = map(
            max, zip(*ranks.gather((self.received_signal, self._is_overdue())), strict=True)
        )
        if number or overdue or is_due(trainer, self.every):
            self._save_last(trainer)
        if number:
            raise Stopped(number, self.folder / "last.ckpt")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ending = False
        self._save_best(trainer)
        self._save_last(trainer)
        self._signals.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        try:
            if self._can_save_after(trainer, exception):
                self._save_best(trainer)
                self._save_last(trainer)
                resume = f"fit --ckpt_path {shlex.quote(str(self.folder / 'last.ckpt'))}"
                log.info(f"The run is saved at env step {self._saved_steps:,}. Resume with: {resume}")
        except RollforgeError as error:  # the first failure is the one to report
            log.info(f"The run could not be saved, and its last checkpoint stands: {error}")
        finally:
            self._signals.close()

    def _can_save_after(self, trainer: Trainer, exception: BaseException) -> bool:
        """Whether a whole iteration is unsaved, and every rank is here to save it."""
        if self._saved_steps is None or not (trainer.world_size == 1 or isinstance(exception, SharedFailure)):
            return False
        data = data_of(trainer)
        whole = isinstance(exception, Exception) and (data.lost_chunk or _is_between_iterations(trainer))
        unsaved = data.env_steps > self._saved_steps
        return (self._ending or whole) and unsaved and all(ranks.gather(_has_sound_weights(trainer)))

    def _save_best(self, trainer: Trainer) -> None:
        best, latest = self._evaluation.best, self._evaluation.latest
        if best == latest and best.get("env_steps") == data_of(trainer).env_steps:
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=False)

    def _save_last(self, trainer: Trainer) -> None:
        self._with_replay = self.save_replay
        try:
            trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        finally:
            self._with_replay = False
        self._saved_steps = data_of(trainer).env_steps
        self._saved_at = self._iteration_ended_at = time.monotonic()
        if trainer.is_global_zero:
            for shard in set(self.folder.glob("replay-*.pt")) - set(self._shards(trainer)):
                shard.unlink()

    def _shards(self, trainer: Trainer) -> list[Path]:
        steps = data_of(trainer).env_steps
        return [self.folder / f"replay-{steps}-rank{rank}.pt" for rank in range(trainer.world_size)]

    def _holders(self, trainer: Trainer) -> dict[str, HoldsReplay]:
        owners = {"data": data_of(trainer)} | {each.state_key: each for each in trainer.callbacks}  # type: ignore[attr-defined]
        return {name: owner for name, owner in owners.items() if isinstance(owner, HoldsReplay)}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        holders = self._holders(trainer)
        if not (self._with_replay and holders):
            return
        replay = {name: holder.replay_state_dict() for name, holder in holders.items()}
        if trainer.world_size == 1:
            checkpoint["replay"] = replay
        else:  # the shards count only once `last.ckpt` names them, so a crash keeps the old set whole
            shards = self._shards(trainer)
            stored_file.save({"replay": replay}, shards[ranks.rank()])
            trainer.strategy.barrier()
            checkpoint["replay_shards"] = [shard.name for shard in shards]

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        replay = checkpoint.get("replay", {}) if trainer.is_global_zero else {}
        name = ranks.own_share(checkpoint.get("replay_shards", []))
        if name:
            shard = Path(str(trainer.ckpt_path)).with_name(name)
            if shard.exists():
                spec = stored_file.header(checkpoint)["spec"]
                replay = stored_file.load(shard, "replay shard", spec)["replay"]
            else:
                log.info(f"The replay shard {name} is not beside the checkpoint.")
        for owner, holder in self._holders(trainer).items():
            if not self._task.outdates(holder):
                holder.load_replay_state_dict(replay.get(owner))
