"""A CSV or Parquet table with one row for each step. `T` steps."""

import dataclasses
from collections import defaultdict
from pathlib import Path

import numpy as np
from gymnasium import spaces

from rollforge.common.errors import RollforgeError, log, require
from rollforge.datamodules.demonstrations import cells
from rollforge.datamodules.demonstrations.columns import VECTORS, Columns
from rollforge.datamodules.demonstrations.flat import FlatEpisodes, flat_episodes
from rollforge.envs.base import Array
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space, choices_of, named_leaves

_ARRAYS = {
    "reward": "rewards",
    "terminated": "terminals",
    "truncated": "timeouts",
    "done": "dones",
    "first": "is_first",
}
"""The array that a role's column becomes, where their names differ."""
_FLAGS = ("terminated", "truncated", "done", "first")
_GAP = 1.5
"""In usual intervals."""
_ROUNDING = 0.01
"""How far an action may lie outside its bounds, as a share of their range."""


def read_table(path: Path, codec: Codec | None, transitions: bool, columns: Columns) -> FlatEpisodes:
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    file = cells.ParquetFile(path) if is_parquet else cells.CsvFile(path, columns.score)
    roles = columns.find(file.header, path)
    if transitions:
        for role in ("actions", "reward"):
            require(role in roles, f"{path} has no column for the {role}: name it in columns.{role}")
    else:
        roles.pop("next_observations", None)
    arrays = _read_columns(file, roles, columns.time_format, path)
    _put_in_order(arrays, roles, columns.cut_at_gaps, path)
    rows = arrays.pop("row")
    names = {role: _entry_names(roles[role], arrays[role]) for role in VECTORS if role in roles}
    if codec and "actions" in arrays:
        require_within(codec.action_space, arrays["actions"], names["actions"], rows, str(path))
    episodes = flat_episodes({_ARRAYS.get(role, role): x for role, x in arrays.items()}, path, codec)
    return dataclasses.replace(episodes, rows=rows, columns=names)


def _entry_names(names: list[str], values: Array) -> list[str]:
    """A column of lists has several entries."""
    size = values.shape[1]
    return names if len(names) == size else [f"{' '.join(names)}[{entry}]" for entry in range(size)]


def _read_columns(
    file: cells.TableFile, roles: dict[str, list[str]], time_format: str | None, path: Path
) -> dict[str, Array]:
    """Return an array for each role, and each step's `row`. They grow in place, so nothing is held twice."""
    wanted = dict.fromkeys(name for names in roles.values() for name in names)
    grown: dict[str, bytearray] = defaultdict(bytearray)
    labels: dict[str, int] = {}
    latest: dict[str, Array] = {}
    for block in filter(len, file.blocks(wanted, roles.get("episode", []))):
        latest = {"row": np.asarray(block.index, np.int32)}
        for role, names in roles.items():
            if role == "episode":
                latest[role] = cells.labels_in(block[names[0]], labels, path)
            elif role == "time":
                if time_format is None:
                    time_format = cells.date_format(block[names[0]], file.mark, path)
                latest[role] = cells.times_in(block[names[0]], time_format, file.mark, path)
            elif role in _FLAGS:
                latest[role] = cells.flags_in(block[names[0]], file.mark, path)
            else:
                latest[role] = np.hstack([cells.numbers_in(block[x], file.mark, path) for x in names])
        for role, values in latest.items():
            grown[role] += values.tobytes()
    require(latest, f"{path} has no rows")
    return {role: np.frombuffer(grown[role], x.dtype).reshape(-1, *x.shape[1:]) for role, x in latest.items()}


def _put_in_order(
    arrays: dict[str, Array], roles: dict[str, list[str]], cut_at_gaps: bool, path: Path
) -> None:
    """Bring each episode's rows together by their time, and refuse a gap or cut the episode there."""
    if "time" in arrays and "episode" not in arrays:  # a time that starts anew begins an episode
        time = arrays["time"]
        falls = time[1:] < time[:-1]
        restarts = falls & (time[1:] <= time[0]) & (2 * falls.sum() <= len(falls))  # else the newest is first
        arrays["episode"] = np.cumsum(np.append(False, restarts), dtype=np.int32)
    if "episode" not in arrays:
        return
    keys = [arrays[role] for role in ("time", "episode") if role in arrays]
    same = keys[-1][1:] == keys[-1][:-1]
    if (keys[-1][1:] < keys[-1][:-1]).any() or (same & (keys[0][1:] < keys[0][:-1])).any():
        order = np.lexsort(keys)
        for values in arrays.values():
            for entry in values.reshape(len(values), -1).T:
                entry[:] = entry[order]
    if "time" in arrays:
        gaps = _gaps(arrays, roles["time"][0], cut_at_gaps, path)
        arrays["episode"] = arrays["episode"] + np.cumsum(np.append(False, gaps), dtype=np.int32)
        del arrays["time"]


def _gaps(arrays: dict[str, Array], name: str, allowed: bool, path: Path) -> Array:
    """Return whether time is missing after each step, [T - 1]."""
    within: Array = arrays["episode"][1:] == arrays["episode"][:-1]
    for role in ("terminated", "truncated", "done"):
        if role in arrays:
            within &= ~arrays[role][:-1]
    intervals, rows = np.diff(arrays["time"]), arrays["row"]
    for step in np.flatnonzero(within & (intervals == 0))[:1]:
        raise RollforgeError(
            f"{path}, row {rows[step + 1]}: {name} is the same as in row {rows[step]}: delete one, or "
            "name what tells them apart in columns.episode"
        )
    if not within.any():
        return within
    usual = np.quantile(intervals[within], 0.5, method="lower", overwrite_input=True)
    gaps: Array = within & (intervals > _GAP * usual)
    for step in np.flatnonzero(gaps)[:1]:
        place = (
            f"{path}, row {rows[step + 1]}: a gap in {name}, of {intervals[step] / usual:.3g} usual steps "
            f"since row {rows[step]}"
        )
        require(allowed, f"{place}: fill it, or set columns.cut_at_gaps to begin another episode there")
        log.info(f"{place}. Another episode begins at each of the {gaps.sum():,} gaps.")
    return gaps


def require_within(space: Space, actions: Array, names: list[str], rows: Array | None, origin: str) -> None:
    """Name the first of the actions, [T, entries], that is not in the space, give or take its rounding."""
    limits: list[tuple[float, float, bool]] = []
    for _, leaf in named_leaves(space):
        if choices := choices_of(leaf):
            starts, sizes = (np.ravel(each).tolist() for each in choices)
            limits += [(start, start + size - 1, True) for start, size in zip(starts, sizes, strict=True)]
        elif isinstance(leaf, spaces.Box):
            ends = zip(leaf.low.ravel().tolist(), leaf.high.ravel().tolist(), strict=True)
            limits += [(low, high, False) for low, high in ends]
    require(
        len(limits) == actions.shape[1],
        f"{origin} has the actions {', '.join(names)}, but an action has {len(limits)} entries",
    )
    for name, values, (low, high, whole) in zip(names, actions.T, limits, strict=True):
        margin = 0.0 if whole or high - low > 1e30 else _ROUNDING * (high - low)
        wrong = (values < low - margin) | (values > high + margin) | (whole & (values != values.round()))
        for step in np.flatnonzero(wrong)[:1]:
            raise RollforgeError(
                f"{origin}, row {step if rows is None else rows[step]}: {name} is {values[step]:g}, but its "
                f"bounds are {'the whole numbers from ' if whole else ''}{low:g} to {high:g}"
            )
