"""Atari, without learning: `python benchmarks/atari.py PART`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from rollforge.cli.settings import config_from
from rollforge.common.process import keep_freed_memory
from rollforge.datamodules.collector import Collector
from rollforge.envs.factories.selection import factory_for
from rollforge.modules.callbacks.curiosity.base import Curiosity
from rollforge.modules.callbacks.curiosity.coverage import Place, count_visits, places_in
from rollforge.training.console import prepare_console
from rollforge.training.run import Run


def prepared(preset: str) -> tuple[Run, Collector]:
    """Return a run that has not started, and a collector that scores novelty as that run would."""
    with tempfile.TemporaryDirectory() as folder:
        run = Run(config_from(["--config", preset, "--run.dir", str(Path(folder, "run")), "--run.threads=1"]))
    torch.set_num_threads(1)
    model, data, callbacks = run.model, run.data, run.callbacks
    for callback in callbacks:
        if isinstance(callback, Curiosity):
            callback.attach(model, torch.device("cpu"))
            callback.compiled_bonus.enabled = True
    model.explorer.enabled = True
    data.show_steps_to(model, *callbacks)
    return run, Collector(data.make_envs(data.num_envs), 1, data.step_hooks)


def collection() -> None:
    """Env steps per second of one core, by turns: with the CPU preset's networks, and with none."""
    run, collector = prepared("ngu/montezuma_cpu")
    count, steps = collector.envs.num_envs, run.data.chunk_steps
    bare, generator = run.data.make_envs(count), np.random.default_rng(1)
    bare.reset(1)
    collector.collect(run.model, 1)  # compiles
    for _ in range(3):
        seconds = np.zeros(2)
        for _ in range(4):
            started = time.perf_counter()
            for action in generator.integers(bare.spec.action_size, size=(steps, count)):
                bare.step(action)
            between = time.perf_counter()
            collector.collect(run.model, steps)
            seconds += between - started, time.perf_counter() - between
        alone, ours = 4 * steps * count / seconds
        print(f"emulators {alone:,.0f} env steps/s, collection {ours:,.0f}: {ours / alone:.0%}")


def random_play() -> None:
    """The places that uniformly random actions visit, in the CPU preset's budget."""
    run, collector = prepared("ngu/montezuma_cpu")
    envs, generator, places = collector.envs, np.random.default_rng(1), set[Place]()
    for _ in range((run.config.run.total_steps or 0) // envs.num_envs):
        places.update(places_in(envs.step(generator.integers(envs.spec.action_size, size=envs.num_envs))))
    print(count_visits(places))


def random_pong() -> None:
    """The scores of uniformly random actions in ten games of Pong."""
    envs, generator, scores = factory_for("PongNoFrameskip-v4", {}).make(1), np.random.default_rng(1), [0.0]
    envs.reset(1)
    while len(scores) <= 10:
        step = envs.step(generator.integers(envs.spec.action_size, size=1))
        scores[-1] += step.reward.item()
        scores += [0.0] * step.terminated.item()
    print(f"{scores[:10]}: a mean of {np.mean(scores[:10]):.1f}")


PARTS = {"collection": collection, "random-play": random_play, "random-pong": random_pong}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    keep_freed_memory()
    prepare_console()
    PARTS[parser.parse_args().part]()
