"""What `dex/geometry_dex` would cost on one core: `python benchmarks/hand_cost.py` (Linux).

It runs a little of each part at its full size, beside a full replay, and multiplies.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from replay_memory import peak_bytes

from rollforge import DDPG, PointNetPretraining
from rollforge.cli.settings import config_from
from rollforge.datamodules.collector import Collector
from rollforge.training.console import prepare_console
from rollforge.training.run import Run

PRESET = "--config dex/geometry_dex --run.threads 1 --trainer.accelerator cpu"
SHORT_PRETRAINING = (
    '--model.point_cloud.pretraining {"run":{"total_steps":1280,"eval_episodes":1},'
    '"data":{"init_args":{"chunk_steps":16}}}'
)
SHORTENED = (
    "--run.total_steps 85000 --run.eval_every null --model.updates_per_chunk 1 --model.compile true "
    + SHORT_PRETRAINING
)


class FillReplay(Callback):
    def on_chunk(self, algorithm: Any, chunk: Any) -> None:
        for _ in range(algorithm.data.total_capacity // chunk.numel()):
            algorithm.data.accept(chunk)


def timed(owner: type, name: str) -> list[float]:
    """Return a list that gains the seconds of each call to a method."""
    method, seconds = getattr(owner, name), []

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = method(*args, **kwargs)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, name, wrapper)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        whole = Run(config_from([*PRESET.split(), "--run.dir", f"{folder}/whole"]))
        run, data, first = whole.config.run, whole.data, whole.stages[0].pretraining.run  # type: ignore[attr-defined]
        assert isinstance(whole.model, DDPG) and run.total_steps and run.eval_every
        chunks = run.total_steps // data.chunk_size
        updates = chunks * round(whole.model.update_ratio() * data.chunk_size)
        parts = {
            "pre-training batches": (
                timed(PointNetPretraining, "update"),
                first.config.run.total_steps // first.model.batch_size,
            ),
            "chunks": (timed(Collector, "collect"), chunks),
            "updates": (timed(DDPG, "learn"), updates),
            "evaluations": (timed(DDPG, "evaluate"), run.total_steps // run.eval_every),
        }
        short = Run(config_from([*PRESET.split(), *SHORTENED.split(), "--run.dir", f"{folder}/short"]))
        short.trainer.callbacks.insert(0, FillReplay())  # type: ignore[attr-defined]
        short.train()
    for name, (seconds, count) in parts.items():
        print(f"{count:,} {name} of {seconds[-1]:.3g} s: {count * seconds[-1] / 3600:,.1f} core-hours")
    print(f"peak memory: {peak_bytes() / 1e9:.1f} GB")


if __name__ == "__main__":
    prepare_console()
    main()
