"""Grouping runs by what differs between their configs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rollforge.common.io import yaml_text
from rollforge.results.runs import RunRecord


@dataclass
class Group:
    """Runs that differ only in their seed."""

    env_id: str
    label: str
    runs: list[RunRecord]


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
        yield ", ".join(filter(None, [label, *own])) or str(settings.get("model", ""))


def group_runs(runs: list[RunRecord]) -> list[Group]:
    """Return groups in the order given, but with each env's together."""
    by_env: dict[str, dict[frozenset[tuple[str, str]], list[RunRecord]]] = defaultdict(dict)
    for run in runs:
        identity = frozenset((key, _comparable(value)) for key, value in run.settings.items())
        by_env[run.settings["data.env_id"]].setdefault(identity, []).append(run)
    groups = []
    for env_id, variants in by_env.items():
        labels = _distinct_labels([peers[0].settings for peers in variants.values()])
        for label, peers in zip(labels, variants.values(), strict=True):
            groups.append(Group(env_id, label, sorted(peers, key=lambda run: run.seed)))
    return groups
