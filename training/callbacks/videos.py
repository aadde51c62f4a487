"""`--run.videos`: films of evaluation episodes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.common.errors import log
from rollforge.common.modes import eval_mode
from rollforge.common.seeds import seed_for
from rollforge.datamodules.collector import Collector
from rollforge.envs.base import Array, VectorEnv
from rollforge.modules.core.algorithm import Algorithm, algorithm_of
from rollforge.training.callbacks.averaging import stored_weights
from rollforge.training.callbacks.evaluation import Evaluation
from rollforge.training.plugins.loggers import TensorBoardEvents


def _frames(algorithm: Algorithm, envs: VectorEnv, seed: int) -> Iterator[Array]:
    collector = Collector(envs, seed, algorithm.data.step_hooks, training=False, spec=algorithm.spec)
    for _ in range(algorithm.data.max_episode_steps):
        yield envs.render()
        if collector.step(algorithm, algorithm.data.evaluator.settings.stochastic)[1]:
            return


def film(algorithm: Algorithm, count: int, folder: Path, events: TensorBoardEvents | None) -> bool:
    """Record `count` episodes from evaluation's starts. If that fails, say why and return False."""
    data = algorithm.data
    try:
        from rollforge.results.video import write_video

        for index in range(count):
            with (
                eval_mode(algorithm),
                isolate_rng(include_cuda=False),
                data.evaluator.acting(algorithm),
                contextlib.closing(data.eval_factory.make_filmed(index)) as envs,
            ):
                frames = _frames(algorithm, envs, seed_for("evaluation") + index)
                path = folder / "videos" / f"step-{data.env_steps}-{index}.mp4"
                preview = write_video(path, frames, envs.frame_rate, f"video/{index}")
            if events:
                events.log_summary(preview, data.env_steps)
    except ImportError as error:
        log.info(f"There will be no videos: in the checkout, run pip install '.[video]' ({error}).")
    except Exception as error:  # an env's renderer may raise anything, and a film is not worth a run
        log.info(f"There will be no videos: {error}")
    else:
        return True
    return False


class Videos(Callback):
    """Films the policy after each evaluation."""

    def __init__(self, count: int, folder: Path, evaluation: Evaluation) -> None:
        self._count = count
        self._folder = folder
        self._evaluation = evaluation
        self._filmed_at: int | None = None

    def _film(self, trainer: Trainer) -> None:
        steps = algorithm_of(trainer).data.env_steps
        if trainer.is_global_zero and self._evaluation.latest.get("env_steps") == steps != self._filmed_at:
            events = next((each for each in trainer.loggers if isinstance(each, TensorBoardEvents)), None)
            with stored_weights(algorithm_of(trainer)):
                if self._count and not film(algorithm_of(trainer), self._count, self._folder, events):
                    self._count = 0
            self._filmed_at = steps

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._film(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._film(trainer)
