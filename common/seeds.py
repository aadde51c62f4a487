"""One seed per purpose, so that drawing more numbers for one purpose never shifts another."""

import contextlib
import os
import zlib
from collections.abc import Iterator

import numpy as np
import torch


def seed_for(purpose: str, *indices: int) -> int:
    """Derive a seed from the one given to `seed_everything`. Pass the rank where ranks must differ."""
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
