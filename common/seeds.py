"""One seed per purpose, so that drawing more numbers for one purpose never shifts another."""

import contextlib
import os
import random
import zlib
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng

_run_seed: ContextVar[int | None] = ContextVar("run seed", default=None)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make `seed` the run's seed, and that of the global generators. The caller gets its own back."""
    token = _run_seed.set(seed)
    try:
        with isolate_rng(include_cuda=False):
            random.seed(seed)
            np.random.seed(seed)
            torch.manual_seed(seed)
            yield
    finally:
        _run_seed.reset(token)


def seed_for(purpose: str, *indices: int) -> int:
    """Derive a seed from the run's. Pass the rank where ranks must differ."""
    run_seed = _run_seed.get()
    if run_seed is None:  # a plain Trainer, whose seed `seed_everything` has left here
        run_seed = int(os.environ.get("PL_GLOBAL_SEED", torch.initial_seed()))
    sequence = np.random.SeedSequence([run_seed, zlib.crc32(purpose.encode()), *indices])
    return int(sequence.generate_state(1)[0] >> 1)


def generator_for(purpose: str, *indices: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed_for(purpose, *indices))


@contextlib.contextmanager
def seeded_weights(purpose: str) -> Iterator[None]:
    """Initialise layers the same on every rank, leaving torch's global generator as it was."""
    seed = seed_for(purpose)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
