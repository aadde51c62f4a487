"""When checkpoints are written, and what each holds."""

import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from rollforge.common import ranks
from rollforge.common.errors import Aborted, Stopped, log
from rollforge.common.io import stored_file
from rollforge.datamodules.protocols import HoldsReplay
from rollforge.modules.core.algorithm import data_of, is_due
from rollforge.training.callbacks.evaluation import Evaluation

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
"""SLURM jobs are often set to get SIGUSR1 shortly before their time is up."""


class Checkpoints(Checkpoint):
    """Keeps `last.ckpt`, `best.ckpt` and, if asked, `step-<env steps>.ckpt`.

    Each is written between two iterations, where the whole state is consistent. So a signal
    only raises a flag, on which the ranks agree once the iteration is over.
    """

    def __init__(
        self,
        folder: Path,
        evaluation: Evaluation,
        every: int | None,
        keep_every: int | None = None,
        save_replay: bool = True,
    ) -> None:
        self.folder, self._evaluation = folder, evaluation
        self.every, self.keep_every, self.save_replay = every, keep_every, save_replay
        self._with_replay = self._ending = False
        self._signal = 0
        self._handlers: dict[int, Any] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.folder = Path(trainer.strategy.broadcast(str(self.folder)))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._on_signal) for number in STOP_SIGNALS}
        if not (trainer.ckpt_path and trainer.strategy.broadcast((self.folder / "last.ckpt").exists())):
            self._save_best(trainer)
            self._save_last(trainer)

    @property
    def received_signal(self) -> int:
        """A stop signal that has come, or 0. One that comes in the last iteration lets the run end."""
        return self._signal

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal == number == signal.SIGINT:
            raise Aborted(128 + number)  # a second Ctrl-C does not wait
        self._signal = number

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if is_due(trainer, self.keep_every):
            trainer.save_checkpoint(
                self.folder / f"step-{data_of(trainer).env_steps}.ckpt", weights_only=False
            )
        self._ending = trainer.should_stop
        if self._ending:
            return  # `on_train_end` saves, once the final evaluation and the summary are done
        self._save_best(trainer)
        number = self._signal
        if trainer.world_size > 1:
            number = int(
                trainer.strategy.reduce(torch.tensor(number, device=pl_module.device), reduce_op="max")
            )
        if number or is_due(trainer, self.every):
            self._save_last(trainer)
        if number:
            raise Stopped(number, self.folder / "last.ckpt")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._ending = False
        self._save_best(trainer)
        self._save_last(trainer)
        self._restore_handlers()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._ending and trainer.world_size == 1:  # training is over, and only what follows it failed
            self._save_last(trainer)
        self._restore_handlers()

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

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
                replay = stored_file.load(shard, "replay shard")["replay"]
            else:
                log.info(f"The replay shard {name} is not beside the checkpoint.")
        for owner, holder in self._holders(trainer).items():
            holder.load_replay_state_dict(replay.get(owner))
