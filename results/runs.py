"""Finding run folders, and reading their settings, curves and scores."""

import difflib
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from rollforge.common.digits import significant
from rollforge.common.errors import RollforgeError, require
from rollforge.common.io import yaml_text
from rollforge.common.io.files import read_text
from rollforge.common.io.metrics_file import read_metrics
from rollforge.common.migrations.formats import migrate

_BOOKKEEPING = {"format", "seed_everything", "model.compile", "data.num_workers"}
_BOOKKEEPING |= {"trainer.enable_progress_bar", "run.keep_settings"}
_BOOKKEEPING |= {f"run.{name}" for name in ("dir", "threads", "save_replay", "videos", "eval_max_steps")}
_BOOKKEEPING |= {f"run.{name}_every" for name in ("log", "eval", "checkpoint", "keep")}


SEARCH_FILE, FRESH = "search.json", "fresh"
"""What marks a search's folder, and its subfolder for the runs on fresh seeds."""
CODE_FILE = "code.json"
DEFAULT_METRIC = "eval_return"


@dataclass
class RunRecord:
    folder: Path
    seed: int
    settings: dict[str, Any]
    """By flag name, without those that do not change what is learned."""
    rows: list[dict[str, float]]
    env_steps: int = 0
    score: float = math.nan
    fault: str = ""
    """In a word, why it has no score."""
    label: str = ""
    """What the user calls it."""
    code: str = ""
    """A digest of the user's own code in it, if that is known."""

    def curve(self, metric: str, x: str = "env_steps") -> dict[float, float]:
        """Return the metric's finite values, by their place on the axis `x`."""
        rows = [row for row in self.rows if x in row and math.isfinite(row.get(metric, math.nan))]
        return dict(sorted((row[x], row[metric]) for row in rows))


class _NoScoreError(RollforgeError):
    def __init__(self, fault: str, message: str) -> None:
        super().__init__(message)
        self.fault = fault


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(read_text(path, yaml_text.MAX_MEGABYTES)))
    except (ValueError, TypeError, RecursionError) as error:
        raise RollforgeError(f"{path} is damaged ({error})") from error
    return migrate("run folder", stored, path)


def metric_of_search(folder: Path) -> str:
    return str(read_json(folder / SEARCH_FILE).get("metric") or DEFAULT_METRIC)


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


def _read_config(folder: Path) -> RunRecord:
    require((folder / "config.yaml").exists(), "missing: there is no run here")
    text = read_text(folder / "config.yaml", yaml_text.MAX_MEGABYTES)
    config = yaml_text.parse(text, "its config.yaml")
    require(isinstance(config, dict), "its config.yaml is not a run's")
    settings = dict(_flatten(migrate("config", config, "its config.yaml")))
    seed = str(settings.get("seed_everything"))
    task = settings.get("data.env_id") or str(settings.get("data.path", ""))  # a run may have no env
    require(seed.isdecimal() and task and isinstance(task, str), "its config.yaml is not a run's")
    run = RunRecord(folder, int(seed), learning_settings(config) | {"data.env_id": task}, [])
    if (folder / CODE_FILE).exists():
        code = read_json(folder / CODE_FILE)
        run.code = str(code.get("digest", ""))
        run.settings["run.live_objects"] = code.get("objects", [])
    return run


def _require_finished(run: RunRecord) -> None:
    """A sweep keeps each run's output beside its folder, whose last line tells a failure from a stop."""
    if (run.folder / "summary.json").exists():
        return
    output = run.folder.parent / f"{run.folder.name}.log"
    last = output.read_text(errors="replace").strip().rpartition("\n")[2] if output.is_file() else ""
    where = f"at env step {run.env_steps:,}"
    if last.startswith("error: "):
        fault = "diverged" if "diverged" in last else "failed"
        raise _NoScoreError(fault, f"unfinished, {where}: {last.removeprefix('error: ')}")
    raise _NoScoreError("unfinished", f"unfinished, {where}")


def _read_score(run: RunRecord, metric: str) -> None:
    run.rows = read_metrics(run.folder / "metrics.csv")
    run.env_steps = int(run.rows[-1]["env_steps"]) if run.rows else 0
    _require_finished(run)
    path = run.folder / "summary.json"
    summary = read_json(path)
    steps = summary.get("env_steps", run.env_steps)
    require(isinstance(steps, int | float) and 0 <= steps < math.inf, f"{path} is damaged")
    run.env_steps = int(steps)
    score = summary.get(metric)
    if score is None:
        score = next((row[metric] for row in reversed(run.rows) if metric in row), None)
    if not isinstance(score, int | float):
        columns = sorted({name for row in run.rows for name in row})
        hint = "".join(f" (did you mean {x}?)" for x in difflib.get_close_matches(metric, columns, n=1))
        raise _NoScoreError("no score", f"it has no {metric}{hint}")
    if not math.isfinite(score):
        raise _NoScoreError(significant(score), f"its final {metric} is {significant(score)}")
    run.score = score


def final_score(folder: Path, metric: str) -> float:
    """Return the last value of a finished run's metric, or refuse a run that has no finite one."""
    run = RunRecord(folder, 0, {}, [])
    _read_score(run, metric)
    return run.score


class Found(NamedTuple):
    runs: list[RunRecord]
    """Those whose settings are known, with or without a score."""
    searches: list[Path]
    problems: dict[Path, str]
    """Why a run has no score, or a folder cannot be read."""


def _add_run(found: Found, folder: Path, metric: str, label: str) -> None:
    run = replace(_read_config(folder), label=label)
    found.runs.append(run)
    try:
        _read_score(run, metric)
    except (RollforgeError, OSError) as error:
        run.fault = error.fault if isinstance(error, _NoScoreError) else "damaged"
        raise


def _add_missing_seeds(found: Found) -> None:
    """A sweep's run that has no readable config still belongs with the other seeds in its folder."""
    known = {run.folder for run in found.runs}
    peers = {run.folder.parent: run for run in found.runs if run.folder.name == f"seed{run.seed}"}
    for folder in found.problems.keys() - known:
        if (seed := re.fullmatch(r"seed(\d+)", folder.name)) and folder.parent in peers:
            peer = peers[folder.parent]
            fault = "damaged" if (folder / "config.yaml").exists() else "missing"
            missing = RunRecord(folder, int(seed[1]), peer.settings, [], fault=fault)
            found.runs.append(replace(missing, label=peer.label, code=peer.code))


def find_results(paths: Sequence[Path], metric: str, labels: Sequence[str] = ()) -> Found:
    """Read the runs and searches at or under `paths`. Each path may have one of `labels`."""
    found = Found([], [], {})
    seen = set()
    for path, label in zip(paths, labels or [""] * len(paths), strict=True):
        try:
            folders = list(_folders(path)) or [path]
        except (RollforgeError, OSError) as error:
            found.problems[path] = str(error)
            continue
        for folder in (each for each in folders if each.resolve() not in seen):
            seen.add(folder.resolve())
            try:
                if (folder / SEARCH_FILE).exists():
                    read_json(folder / SEARCH_FILE)  # for its version
                    found.searches.append(folder)
                else:
                    _add_run(found, folder, metric, label)
            except (RollforgeError, OSError) as error:
                found.problems[folder] = str(error)
    _add_missing_seeds(found)
    return found
