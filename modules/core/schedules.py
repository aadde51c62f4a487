"""Values that change over a run."""

import math
from typing import Literal

Schedule = Literal["constant", "linear", "cosine"]


def scheduled(start: float, schedule: Schedule, progress: float) -> float:
    """Return the value at `progress` from 0 to 1. Linear and cosine schedules end at 0."""
    if schedule == "linear":
        return start * (1 - progress)
    if schedule == "cosine":
        return start * (1 + math.cos(math.pi * progress)) / 2
    return start


def crossed(interval: int | None, before: int, after: int) -> bool:
    """Whether a multiple of `interval` lies in (before, after]. None never comes."""
    return interval is not None and after // interval > before // interval
