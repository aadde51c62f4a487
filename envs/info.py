"""The numbers in an env's `info`, as one array for each key. `B` is the number of envs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollforge.envs.base import Array, Values

SUCCESS_KEYS = ("is_success", "success")
OUTCOMES = {"success": "success", "is_success": "success", "x_position": "distance"}
"""Keys of `info` whose last value describes an episode, with the names that they are logged under."""
_SCALARS = (float, int, np.floating, np.integer, np.bool_)

Numbers = Mapping[str, Array]


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """Return the single numbers in one env's `info`. The keys of nested dicts are joined by dots."""
    numbers: dict[str, float] = {}
    for key, value in info.items():
        if isinstance(value, _SCALARS):
            numbers[f"{prefix}{key}"] = float(value)
        elif isinstance(value, dict):
            numbers |= numbers_in(value, f"{prefix}{key}.")
        elif math.prod(getattr(value, "shape", [0])) == 1 and isinstance(value.item(), _SCALARS):
            numbers[f"{prefix}{key}"] = float(value.item())
    return numbers


def batch_numbers(info: Mapping[Any, Any], count: int, prefix: str = "") -> dict[str, Array]:
    """Return the numbers in a vector env's `info`, in which `_key` says which envs have reported `key`."""
    numbers: dict[str, Array] = {}
    for key, value in info.items():
        name, found = f"{prefix}{key}", {}
        if str(key).startswith("_") and str(key)[1:] in map(str, info):
            continue
        if isinstance(value, Mapping):
            found = batch_numbers(value, count, f"{name}.")
        elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
            found = stacked([numbers_in({name: each}) for each in value]) if len(value) == count else {}
        elif isinstance(value, _SCALARS) or hasattr(value, "shape"):
            values = np.asarray(value)
            if values.dtype.kind in "biuf" and (not values.ndim or values.size == len(values) == count):
                found = {name: np.full(count, values.reshape(-1), float)}
        numbers |= {each: np.where(info.get(f"_{key}", True), x, np.nan) for each, x in found.items()}
    return numbers


def stacked(rows: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    """Turn each env's numbers into [B] for each key, with NaN where an env lacks it."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: np.array([row.get(key, np.nan) for row in rows]) for key in keys}


def joined(parts: Sequence[Numbers], sizes: Sequence[int]) -> dict[str, Array]:
    """Join the numbers of several groups of envs, which need not have the same keys."""
    keys = dict.fromkeys(key for part in parts for key in part)
    return {
        key: np.concatenate(
            [part[key] if key in part else np.full(n, np.nan) for part, n in zip(parts, sizes, strict=True)]
        )
        for key in keys
    }


def outcome(numbers: Mapping[str, Values]) -> dict[str, Values]:
    """Return those of a step's numbers that describe an episode which ends with it."""
    return {name: numbers[key] for key, name in OUTCOMES.items() if key in numbers}


def means_per_step(steps: Sequence[Numbers]) -> dict[str, tuple[float, int]]:
    """Return each key's mean over all envs and steps that reported it, and how many those are."""
    means = {}
    for key in dict.fromkeys(key for step in steps for key in step):
        values = np.concatenate([step[key] for step in steps if key in step], dtype=np.float64)
        if len(values := values[~np.isnan(values)]):
            with np.errstate(invalid="ignore", over="ignore"):  # an env may report infinities
                means[key] = float(values.mean()), len(values)
    return means
