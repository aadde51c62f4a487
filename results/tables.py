"""A report's Markdown."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rollforge.envs.base import Array
from rollforge.results import statistics
from rollforge.results.groups import Group


def as_text(text: object) -> str:
    """Keep Markdown from reading a user's text as markup."""
    return re.sub(r"([\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(text).split()))


def number(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _estimate(statistic: Callable[..., Array], *samples: Array) -> str:
    point = number(float(statistic(*samples)))
    if min(map(len, samples)) < 2:
        return point
    low, high = map(number, statistics.bootstrap(statistic, *samples))
    return f"{point} ({low} to {high})"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return ["", *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))] if rows else []


def _scores(group: Group) -> Array:
    return np.array([run.score for run in group.runs], dtype=float)


def _row(group: Group) -> list[str]:
    scores, steps = _scores(group), sorted({run.env_steps for run in group.runs})
    return [
        as_text(group.env_id),
        as_text(group.label),
        str(len(scores)),
        f"{steps[0]:,}" + f" to {steps[-1]:,}" * (len(steps) > 1),
        _estimate(statistics.mean, scores),
        _estimate(statistics.interquartile_mean, scores),
        "; ".join(f"{as_text(run.seed)}: {number(run.score)}" for run in group.runs),
    ]


def _comparisons(groups: list[Group]) -> Iterator[list[str]]:
    firsts: dict[str, Group] = {}
    for group in groups:
        first = firsts.setdefault(group.env_id, group)
        if group is not first and min(len(group.runs), len(first.runs)) > 1:
            pair = _scores(group), _scores(first)
            names = map(as_text, (group.env_id, group.label, first.label))
            yield [
                *names,
                _estimate(statistics.mean_difference, *pair),
                _estimate(statistics.variance_ratio, *pair),
            ]


def _notes(groups: list[Group], problems: dict[Path, str]) -> Iterator[str]:
    for folder, problem in problems.items():
        yield f"Left out {as_text(folder)}: {as_text(problem)}."
    for group in groups:
        name = f"{as_text(group.env_id)}, {as_text(group.label)}"
        if len({run.env_steps for run in group.runs}) > 1:
            lengths = "; ".join(f"{as_text(run.folder)} has {run.env_steps:,}" for run in group.runs)
            yield f"The runs of {name} are of unequal length, so the shortest ends their curve: {lengths}."
        if len({run.seed for run in group.runs}) < len(group.runs):
            yield f"The runs of {name} repeat a seed, so their intervals are too narrow."
        for run in group.runs:
            if not run.curve:
                yield f"{as_text(run.folder)} has no curve in its metrics.csv."


def markdown(groups: list[Group], problems: dict[Path, str], metric: str) -> str:
    lines = [f"The final {as_text(metric)} of each run. In brackets: 95% bootstrap intervals over the runs."]
    header = ["env", "settings", "runs", "env steps", "mean", "interquartile mean", "by seed"]
    lines += table(header, [_row(group) for group in groups])
    lines += table(
        ["env", "settings", "against", "difference of means", "variance ratio"], [*_comparisons(groups)]
    )
    notes = [f"- {note}" for note in _notes(groups, problems)]
    return "\n".join([*lines, *[""] * bool(notes), *notes]) + "\n"
