"""Methods compared across tasks, as Agarwal et al. (2021) advise: https://arxiv.org/abs/2108.13264."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rollforge.common.errors import RollforgeError, require
from rollforge.envs.base import Array
from rollforge.results.groups import Group

Range = tuple[float, float]
"""The scores that count as 0 and as 1."""


@dataclass
class Method:
    label: str
    groups: list[Group]
    scores: list[Array]
    """The normalised scores of its runs, for each task."""


@dataclass
class AcrossTasks:
    methods: list[Method]
    """Those that have a score on every task."""
    ranges: dict[str, Range]
    incomplete: list[str]
    """The labels of the other methods."""


def parse_ranges(entries: Sequence[str]) -> dict[str, Range]:
    """Read the entries `ENV=LOW:HIGH` of `--normalize`."""
    ranges = {}
    for entry in entries:
        env_id, _, bounds = entry.rpartition("=")
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            raise RollforgeError(f"--normalize takes ENV=LOW:HIGH, but got {entry!r}") from None
        require(math.isfinite(high - low) and high != low, f"--normalize {entry} needs two different numbers")
        ranges[env_id] = low, high
    return ranges


def _observed_range(groups: list[Group], metric: str) -> Range:
    """The untrained scores count too: between the final ones alone, the least difference would look vast."""
    runs = [run for group in groups for run in group.runs]
    scores = [run.score for run in runs] + [curve[min(curve)] for run in runs if (curve := run.curve(metric))]
    low = min(scores)
    high = max(scores)
    return (low, high) if low < high else (low - 1, high)


def compare(groups: list[Group], metric: str, given: Mapping[str, Range]) -> AcrossTasks | None:
    """Return the methods' normalised scores, or None where the runs have only one task.

    Without `given` ranges, each task's are the lowest and the highest of its runs' first and final scores.
    """
    scored = [group for group in groups if group.runs]
    envs = list(dict.fromkeys(group.env_id for group in scored))
    lacking = [env_id for env_id in envs if env_id not in given]
    require(
        not (given and lacking), f"--normalize needs a range for every env, and lacks {', '.join(lacking)}"
    )
    if len(envs) < 2:
        return None
    ranges = {
        env: given.get(env) or _observed_range([x for x in scored if x.env_id == env], metric) for env in envs
    }
    result = AcrossTasks([], ranges, [])
    for label in dict.fromkeys(group.label for group in groups):
        own = [group for group in scored if group.label == label]
        if len(own) < len(envs):
            result.incomplete.append(label)
            continue
        scores = [(x.scores - ranges[x.env_id][0]) / np.diff(ranges[x.env_id]) for x in own]
        result.methods.append(Method(label, own, scores))
    return result
