"""Callbacks that watch or disturb a run from inside."""

import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback


class Signal(Callback):
    """Sends its own process the signal in $TEST_SIGNAL, given as NAME:ENV_STEPS:RANK.

    With $TEST_KILL_IN_SAVE, it is killed while it writes `last.ckpt` for that time.
    """

    def setup(self, *_, **__):
        if remaining := int(os.environ.get("TEST_KILL_IN_SAVE", 0)):
            save = torch.save

            def save_or_die(stored, file):
                nonlocal remaining
                save(stored, file)
                remaining -= "last.ckpt" in file.name
                if not remaining:
                    file.truncate(1000)
                    os.kill(os.getpid(), signal.SIGKILL)

            torch.save = save_or_die

    def on_train_start(self, trainer, pl_module):
        name, steps, _ = os.environ.get("TEST_SIGNAL", "::").split(":")
        if steps == "start":
            del os.environ["TEST_SIGNAL"]
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell would ignore it
            os.kill(os.getpid(), getattr(signal, name))

    def on_train_batch_start(self, trainer, pl_module, *_):
        name, steps, rank = os.environ.get("TEST_SIGNAL", "NONE:0:-1").split(":")
        if trainer.global_rank == int(rank) and trainer.datamodule.env_steps >= int(steps):
            os.kill(os.getpid(), getattr(signal, name))


class DumpRank(Callback):
    """Saves each rank's final state in the folder $TEST_DUMP."""

    def on_chunk(self, algorithm, chunk):
        self.observation = chunk["observation"]

    def on_train_end(self, trainer, pl_module):
        state = {
            "weights": pl_module.state_dict(),
            "observation": self.observation,
            "callbacks": [
                [t.detach() for t in c.tensors()] for c in trainer.callbacks if hasattr(c, "tensors")
            ],
            "replay": getattr(trainer.datamodule, "replay_state_dict", dict)(),
        }
        torch.save(state, f"{os.environ['TEST_DUMP']}/rank{trainer.global_rank}.pt")


class Updates(Callback):
    """Records the arguments and metrics of each eager update, by iteration."""

    def on_train_start(self, trainer, pl_module):
        self.iterations = []
        update = pl_module.updater._update

        def watched(**tensors):
            metrics = update(**tensors)
            self.iterations[-1].append((tensors, {name: value.item() for name, value in metrics.items()}))
            return metrics

        pl_module.updater._update = watched

    def on_train_batch_start(self, *_):
        self.iterations.append([])


class OwnSignature(Callback):
    """Has rank 1 alone record its update anew in the second iteration."""

    def before_updates(self, algorithm):
        if algorithm.trainer.global_rank == algorithm.trainer.global_step == 1:
            algorithm.updater.step.graphs.clear()


class Poison(Callback):
    """Makes a weight NaN after 130 env steps, between acting and learning."""

    def before_updates(self, algorithm):
        if algorithm.data.env_steps > 130:
            algorithm.trainer.optimizers[0].parameters[-1].detach().fill_(torch.nan)


class DumpUpdate(Callback):
    """Saves the weights, the arguments and the averaged gradient of each rank's first update."""

    def on_train_start(self, trainer, pl_module):
        update, optimizer = pl_module.updater._update, trainer.optimizers[0]
        apply, path = optimizer.apply, f"{os.environ['TEST_DUMP']}/update{trainer.global_rank}.pt"

        def first(**tensors):
            def save(gradient, gate=None):
                torch.save(
                    {"weights": pl_module.state_dict(), "tensors": tensors, "gradient": gradient}, path
                )
                pl_module.updater._update, optimizer.apply = update, apply
                return apply(gradient, gate)

            optimizer.apply = save
            return update(**tensors)

        pl_module.updater._update = first


class Count(Callback):
    """Counts iterations, over resumes."""

    def __init__(self):
        self.iterations = 0

    def on_train_batch_end(self, *_):
        self.iterations += 1

    def state_dict(self):
        return {"iterations": self.iterations}

    def load_state_dict(self, state_dict):
        self.iterations = state_dict["iterations"]


class Hold(Callback):
    """Keeps the run that the file `hold` names past env step 128, until it is told to stop.

    It writes its SLURM job to `held`. With `twice` after the name, it holds the resumed run too.
    """

    def on_train_batch_start(self, trainer, *_):
        run, *again = Path("hold").read_text().split() if Path("hold").exists() else ["no run"]
        if (
            trainer.is_global_zero
            and trainer.default_root_dir.endswith(run)
            and trainer.datamodule.env_steps > 128
        ):
            Path("hold").write_text(run) if again else Path("hold").unlink()
            Path("held").write_text(os.environ["SLURM_JOB_ID"])
            while not trainer.checkpoint_callback.received_signal:
                time.sleep(0.1)
