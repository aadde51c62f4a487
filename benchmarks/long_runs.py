"""What long and large runs cost: `python benchmarks/long_runs.py PART`, on a quiet machine."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from lightning.pytorch import Callback

from rollforge.cli.settings import config_from
from rollforge.datamodules.off_policy import ReplayDataModule
from rollforge.training.console import prepare_console
from rollforge.training.run import Run

QUICK_PPO = "--config ppo/cartpole --data.num_envs 64 --model.epochs 1 --model.batch_size 1024"
QUICK_SAC = (
    "--config sac/hopper_paper --model.hidden_sizes [32] --data.num_envs 16 --model.updates_per_step 0.02"
)


class Mark(NamedTuple):
    env_steps: int
    time: float
    megabytes: float


class Watch(Callback):
    """Marks each iteration. It may first fill the replay, with copies of the early chunks."""

    def __init__(self, fill: bool) -> None:
        self.fill, self.save_seconds = fill, 0.0
        self.marks: list[Mark] = []

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, chunk: Any, index: int) -> None:
        data = trainer.datamodule
        if self.fill and isinstance(data, ReplayDataModule):
            block = torch.cat([chunk] * max(1, 1000 // chunk.numel()), dim=1)
            data.chunk_steps, steps = block.shape[1], data.chunk_steps
            for _ in range(data.capacity // data.chunk_size):
                data.accept(block)
            data.chunk_steps = steps
        self.fill = False
        self.marks.append(Mark(data.env_steps, time.perf_counter(), psutil.Process().memory_info().rss / 1e6))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        started = time.perf_counter()
        trainer.checkpoint_callback._save_last(trainer)
        self.save_seconds = time.perf_counter() - started


def _watch(flags: str, fill: bool) -> tuple[list[Mark], float, int]:
    prepare_console()
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        run, watch = (
            Run(config_from([*flags.split(), "--run.dir", folder, "--trainer.enable_progress_bar=false"])),
            Watch(fill),
        )
        run.trainer.callbacks.insert(0, watch)  # type: ignore[attr-defined]
        run.train()
    return watch.marks, watch.save_seconds, run.config.run.checkpoint_every or 0


def watched(flags: str, fill: bool = False) -> tuple[list[Mark], float, int]:
    """Return a fresh process's marks, the seconds of one save, and the env steps between saves."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_watch, flags, fill).result()


def seconds_per_step(marks: list[Mark]) -> float:
    middle, end = marks[len(marks) // 2], marks[-1]
    return (end.time - middle.time) / (end.env_steps - middle.env_steps)


def memory() -> None:
    for name, flags in {
        "PPO": f"{QUICK_PPO} --run.total_steps 1e7 --run.eval_every 1e5",
        "SAC, full at 100,000": f"{QUICK_SAC} --data.capacity 1e5 --run.total_steps 1e6 --run.eval_every 1e5",
    }.items():
        marks = watched(f"{flags} --run.threads 1")[0]
        shown = (marks[len(marks) * share // 5 - 1] for share in range(1, 6))
        print(f"{name}: " + ", ".join(f"{m.megabytes:.0f} MB at {m.env_steps:,}" for m in shown))


def scaling() -> None:
    jobs = {
        f"PPO, {n} envs": f"--config ppo/hopper --data.num_envs {n} --run.total_steps 81920"
        for n in (16, 160)
    }
    sac = "--config sac/hopper_paper --data.warmup_steps 10 --data.chunk_steps 200 --run.total_steps 1600"
    jobs |= {f"SAC, a full replay of {n}": f"{sac} --data.capacity {n}" for n in ("1e6", "1e7")}
    for name, flags in jobs.items():
        marks = watched(f"{flags} --run.eval_every null --model.compile true --run.threads 1", fill=True)[0]
        print(f"{name}: {1e6 * seconds_per_step(marks):,.0f} µs a step, {marks[-1].megabytes:,.0f} MB")


def checkpoints() -> None:
    for preset, flags in {
        "ppo/hopper": "--run.total_steps 20480 --model.compile true",
        "sac/hopper_paper": "--run.total_steps 1200 --data.warmup_steps 10 --model.compile true",
        "mbsac/hopper": "--run.total_steps 1000 --data.warmup_steps 10 --model.compile true",
        "ngu/montezuma_cpu": "--run.total_steps 2800 --data.env_kwargs.max_episode_steps 200",
        "dex/block_z": "--run.total_steps 4800 --data.num_eval_envs 1",
    }.items():
        marks, seconds, every = watched(
            f"--config {preset} {flags} --run.eval_every null --run.eval_episodes 1", True
        )
        between = every * seconds_per_step(marks)
        print(f"{preset}: {seconds:.2f} s every {between:,.0f} s, or {seconds / between:.1%}")


PARTS = {"memory": memory, "scaling": scaling, "checkpoints": checkpoints}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    PARTS[parser.parse_args().part]()
