"""Finding run folders, and grouping them by what differs between their configs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rollforge.common.errors import RollforgeError, require
from rollforge.common.metrics_file import read_metrics
from rollforge.common.migrations import migrate

_BOOKKEEPING = {"seed_everything", "model.compile", "data.num_workers", "trainer.enable_progress_bar"}
_BOOKKEEPING |= {f"run.{name}" for name in ("dir", "threads", "save_replay", "videos")}
_BOOKKEEPING |= {f"run.{name}_every" for name in ("log", "eval", "checkpoint", "keep")}


@dataclass
class RunRecord:
    folder: Path
    seed: int
    settings: dict[str, Any]
    """By flag name, without those that do not change what is learned."""
    curve: dict[int, float]
    env_steps: int
    score: float


@dataclass
class Group:
    """Runs that differ only in their seed."""

    env_id: str
    label: str
    runs: list[RunRecord] = field(default_factory=list)


def read_json(path: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise RollforgeError(f"{path} is damaged") from error
    return migrate("run folder", stored, path)


def _folders(path: Path) -> Iterator[Path]:
    """Yield the runs at or under a path, those that a sweep has yet to start included."""
    if (path / "config.yaml").exists():
        yield path  # its subfolders are stages
        return
    if (path / "sweep.json").exists():
        yield from (path / name for name in read_json(path / "sweep.json").get("jobs", []))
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


def _read(folder: Path, metric: str) -> RunRecord:
    require((folder / "config.yaml").exists(), "missing: there is no run here")
    try:
        settings = dict(_flatten(yaml.safe_load((folder / "config.yaml").read_bytes())))
    except (OSError, yaml.YAMLError) as error:
        raise RollforgeError("its config.yaml is damaged") from error
    require({"seed_everything", "data.env_id"} <= settings.keys(), "its config.yaml is not a run's")
    rows = read_metrics(folder / "metrics.csv")
    reached = int(rows[-1]["env_steps"]) if rows else 0
    require((folder / "summary.json").exists(), f"unfinished, at env step {reached:,}")
    summary = read_json(folder / "summary.json")
    curve = {int(row["env_steps"]): row[metric] for row in rows if metric in row}
    score = summary.get(metric, curve[max(curve)] if curve else None)
    if not isinstance(score, int | float):
        raise RollforgeError(f"it has no {metric}")
    kept = {key: value for key, value in settings.items() if key not in _BOOKKEEPING}
    return RunRecord(
        folder, settings["seed_everything"], kept, curve, summary.get("env_steps", reached), score
    )


def read_runs(paths: Sequence[Path], metric: str) -> tuple[list[RunRecord], dict[Path, str]]:
    """Return the finished runs under some paths, and why each of the others is left out."""
    runs, problems, seen = [], {}, set()
    for path in paths:
        try:
            folders = list(_folders(path)) or [path]
        except (RollforgeError, OSError) as error:
            folders, problems[path] = [], str(error)
        for folder in folders:
            if folder.resolve() not in seen:
                seen.add(folder.resolve())
                try:
                    runs.append(_read(folder, metric))
                except (RollforgeError, OSError) as error:
                    problems[folder] = str(error)
    return runs, problems


def _label(run: RunRecord, peers: list[RunRecord]) -> str:
    """Name the settings that set a run apart from others on its env."""
    parts, sections = [], []
    for key, value in run.settings.items():
        # A section that another run has switched off is named once, not setting by setting.
        off = {
            k for peer in peers for k in peer.settings if key.startswith(f"{k}.") and peer.settings[k] is None
        }
        sections += [f"{section}=on" for section in off if section not in run.settings]
        others = [peer.settings[key] for peer in peers if key in peer.settings]
        switched_off = value is None and any(k.startswith(f"{key}.") for peer in peers for k in peer.settings)
        if switched_off or any(other != value for other in others):
            parts.append(f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}")
    return ", ".join([*dict.fromkeys(sections), *parts]) or str(run.settings.get("model", ""))


def group_runs(runs: list[RunRecord]) -> list[Group]:
    """Return groups in the order given, but with each env's together."""
    groups: dict[str, Group] = {}
    for env_id in dict.fromkeys(run.settings["data.env_id"] for run in runs):
        peers = [run for run in runs if run.settings["data.env_id"] == env_id]
        for run in peers:
            key = json.dumps(run.settings, sort_keys=True, default=str)
            if key not in groups:
                groups[key] = Group(env_id, _label(run, peers))
            groups[key].runs.append(run)
    for group in groups.values():
        group.runs.sort(key=lambda run: run.seed)
    return list(groups.values())
