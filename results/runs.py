"""Finding run folders, and reading their settings, curves and scores."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import yaml_text
from rollforge.common.io.files import read_text
from rollforge.common.io.metrics_file import read_metrics
from rollforge.common.migrations.formats import migrate

_BOOKKEEPING = {"format", "seed_everything", "model.compile", "data.num_workers"}
_BOOKKEEPING |= {"trainer.enable_progress_bar"}
_BOOKKEEPING |= {f"run.{name}" for name in ("dir", "threads", "save_replay", "videos")}
_BOOKKEEPING |= {f"run.{name}_every" for name in ("log", "eval", "checkpoint", "keep")}


SEARCH_FILE, FRESH = "search.json", "fresh"
"""What marks a search's folder, and its subfolder for the runs on fresh seeds."""


@dataclass
class RunRecord:
    folder: Path
    seed: int
    settings: dict[str, Any]
    """By flag name, without those that do not change what is learned."""
    curve: dict[int, float]
    env_steps: int
    score: float


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(read_text(path, yaml_text.MAX_MEGABYTES)))
    except (ValueError, TypeError, RecursionError) as error:
        raise RollforgeError(f"{path} is damaged ({error})") from error
    return migrate("run folder", stored, path)


def _folders(path: Path) -> Iterator[Path]:
    """Yield the runs and searches at or under a path, with the runs that a sweep has yet to start."""
    if (path / "config.yaml").exists():
        yield path  # its subfolders are stages
        return
    if (path / SEARCH_FILE).exists():
        yield path  # its trials are no sample of any settings
        yield from _folders(path / FRESH)
        return
    if (path / "sweep.json").exists():
        jobs = read_json(path / "sweep.json").get("jobs", [])
        require(isinstance(jobs, list), f"{path / 'sweep.json'} is damaged")
        yield from (path / str(name) for name in jobs)
    for child in sorted(path.iterdir()) if path.is_dir() else []:
        if child.is_dir() and not child.is_symlink():
            yield from _folders(child)


def _flatten(config: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(config, dict):
        for name, value in config.items():
            inner = key if name in ("init_args", "class_path") else f"{key}.{name}".lstrip(".")
            yield from _flatten(value, inner)
    elif isinstance(config, list) and any(isinstance(entry, dict) for entry in config):
        for index, entry in enumerate(config):
            yield from _flatten(entry, key + f"[{index}]" * (len(config) > 1))
    else:
        yield key, config


def learning_settings(config: Any) -> dict[str, Any]:
    """Return a config's settings by flag name, without those that do not change what is learned."""
    return {key: value for key, value in _flatten(config) if key not in _BOOKKEEPING}


def _read(folder: Path, metric: str) -> RunRecord:
    require((folder / "config.yaml").exists(), "missing: there is no run here")
    text = read_text(folder / "config.yaml", yaml_text.MAX_MEGABYTES)
    config = yaml_text.parse(text, "its config.yaml")
    require(isinstance(config, dict), "its config.yaml is not a run's")
    settings = dict(_flatten(migrate("config", config, "its config.yaml")))
    seed = str(settings.get("seed_everything"))
    require(
        seed.isdecimal() and isinstance(settings.get("data.env_id"), str), "its config.yaml is not a run's"
    )
    rows = read_metrics(folder / "metrics.csv")
    reached = int(rows[-1]["env_steps"]) if rows else 0
    require((folder / "summary.json").exists(), f"unfinished, at env step {reached:,}")
    summary = read_json(folder / "summary.json")
    curve = {int(row["env_steps"]): row[metric] for row in rows if metric in row}
    score = summary.get(metric, curve[max(curve)] if curve else None)
    if not isinstance(score, int | float):
        raise RollforgeError(f"it has no {metric}")
    steps = summary.get("env_steps", reached)
    require(isinstance(steps, int | float) and 0 <= steps < math.inf, f"{folder / 'summary.json'} is damaged")
    return RunRecord(folder, int(seed), learning_settings(config), curve, int(steps), score)


class Found(NamedTuple):
    runs: list[RunRecord]
    """Those that have finished."""
    searches: list[Path]
    problems: dict[Path, str]
    """Why each of the other runs is left out."""


def find_results(paths: Sequence[Path], metric: str) -> Found:
    found, seen = Found([], [], {}), set()
    for path in paths:
        try:
            folders = list(_folders(path)) or [path]
        except (RollforgeError, OSError) as error:
            folders, found.problems[path] = [], str(error)
        for folder in folders:
            if folder.resolve() not in seen:
                seen.add(folder.resolve())
                try:
                    if (folder / SEARCH_FILE).exists():
                        read_json(folder / SEARCH_FILE)  # for its version
                        found.searches.append(folder)
                    else:
                        found.runs.append(_read(folder, metric))
                except (RollforgeError, OSError) as error:
                    found.problems[folder] = str(error)
    return found
