"""Grouping runs by what differs between their configs, and naming the groups."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rollforge.common.errors import require
from rollforge.common.io import yaml_text
from rollforge.envs.base import Array
from rollforge.results.runs import RunRecord


@dataclass
class Group:
    """Runs that differ only in their seed. Groups of several envs that share a label are one method."""

    env_id: str
    label: str
    started: list[RunRecord]
    """All of its runs, with or without a score."""

    @property
    def runs(self) -> list[RunRecord]:
        """The runs that have a score."""
        return [run for run in self.started if not run.fault]

    @property
    def scores(self) -> Array:
        return np.array([run.score for run in self.runs], dtype=float)


def count_of_runs(*groups: Group) -> str:
    """Say how many runs have a score, so that the survivors never pass for all."""
    scored = sum(len(group.runs) for group in groups)
    started = sum(len(group.started) for group in groups)
    return str(scored) if scored == started else f"{scored} of {started}"


def _comparable(value: Any) -> str:
    """Spell a setting so that equal ones are spelled alike, as 1 and 1.0 are."""
    if isinstance(value, list):
        return f"[{', '.join(map(_comparable, value))}]"
    return repr(yaml_text.whole(value) if isinstance(value, float) else value)


def _sections(key: str) -> Iterator[str]:
    """Yield `a` and `a.b` for `a.b.c`."""
    return (key[:end] for end, character in enumerate(key) if character == ".")


def _labels(variants: list[dict[str, Any]]) -> Iterator[str]:
    """Name, for each of an env's variants, the settings that set it apart from the others."""
    values = defaultdict(set)
    for settings in variants:
        for key, value in settings.items():
            values[key].add(_comparable(value))
    # A section that some runs have switched off is named once, not setting by setting.
    switched = {name for key in values for name in _sections(key) if "None" in values.get(name, ())}
    named = switched | {key for key, seen in values.items() if len(seen) > 1}
    for settings in variants:
        on = [
            name for key in settings for name in _sections(key) if name in switched and name not in settings
        ]
        parts = [f"{name}=on" for name in dict.fromkeys(on)]
        yield ", ".join(parts + [_shown(key, value) for key, value in settings.items() if key in named])


def _shown(key: str, value: Any) -> str:
    return f"{key}={value if isinstance(value, str) else json.dumps(value, default=str)}"


def _distinct_labels(variants: list[dict[str, Any]]) -> Iterator[str]:
    """Where labels tie, add the settings that only some of those variants have, such as an env's argument."""
    labels = list(_labels(variants))
    shared: dict[str, set[str]] = {}
    for label, settings in zip(labels, variants, strict=True):
        shared[label] = shared.get(label, set(settings)) & settings.keys()
    for label, settings in zip(labels, variants, strict=True):
        own = [_shown(key, value) for key, value in settings.items() if key not in shared[label]]
        yield ", ".join(filter(None, [label, *own]))


def _named_groups(env_id: str, variants: list[list[RunRecord]]) -> Iterator[Group]:
    """Label each variant by the user's label or its algorithm, and then by what else sets it apart."""
    algorithms = {str(peers[0].settings.get("model", "")) for peers in variants}
    needs_names = len(algorithms) > 1 or any(peers[0].label for peers in variants)
    by_name: dict[str, list[list[RunRecord]]] = defaultdict(list)
    for peers in variants:
        name = peers[0].label or str(peers[0].settings.get("model", ""))
        by_name[name if needs_names else ""].append(peers)
    for name, namesakes in by_name.items():
        differences = _distinct_labels([peers[0].settings for peers in namesakes])
        for difference, peers in zip(differences, namesakes, strict=True):
            label = ", ".join(filter(None, [name, difference])) or str(peers[0].settings.get("model", ""))
            label = label if peers[0].label else label.replace("__main__.", "")
            yield Group(env_id, label, sorted(peers, key=lambda run: run.seed))


def codes_of(runs: list[RunRecord]) -> set[str]:
    return {run.code for run in runs} - {""}


def _by_code(peers: list[RunRecord]) -> list[list[RunRecord]]:
    """Part runs whose settings are equal but whose code differs, unless the user's label joins them."""
    if peers[0].label or len(codes_of(peers)) < 2:
        return [peers]
    parts = defaultdict(list)
    for run in peers:
        parts[run.code].append(replace(run, settings=run.settings | {"code": run.code or "unknown"}))
    return list(parts.values())


def group_runs(runs: list[RunRecord], order: Sequence[str] = ()) -> list[Group]:
    """Return each env's groups together: those whose labels are in `order`, and then the others as given."""
    by_env: dict[str, dict[object, list[RunRecord]]] = defaultdict(dict)
    for run in runs:
        identity = run.label, frozenset((key, _comparable(value)) for key, value in run.settings.items())
        by_env[run.settings["data.env_id"]].setdefault(identity, []).append(run)
    groups: list[Group] = []
    for env_id, variants in by_env.items():
        groups += _named_groups(env_id, [part for peers in variants.values() for part in _by_code(peers)])
    labels = list(dict.fromkeys(group.label for group in groups))
    for label in order:
        require(
            label in labels, f"--order names {label!r}, but the labels are {', '.join(map(repr, labels))}"
        )
    envs = list(by_env)
    places = {label: place for place, label in enumerate(dict.fromkeys(order))}
    return sorted(groups, key=lambda group: (envs.index(group.env_id), places.get(group.label, len(places))))
