"""A report's tables, and its Markdown."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rollforge.common.digits import significant
from rollforge.envs.base import Array
from rollforge.results import statistics
from rollforge.results.across_tasks import AcrossTasks
from rollforge.results.groups import Group, codes_of, count_of_runs
from rollforge.results.runs import RunRecord

_ENV_SETTINGS = ("data.env_kwargs", "data.eval_env_kwargs", "data.wrappers")


class Table(NamedTuple):
    """Cells of plain text, which each format escapes in its own way."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 0
    """How many columns hold names. Numbers follow them."""


def as_text(text: object) -> str:
    """Keep Markdown from reading a user's text as markup."""
    return re.sub(r"([\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(str(text).split()))


def as_markdown(table: Table) -> list[str]:
    rows = [table.header, ["---"] * len(table.header), *table.rows]
    return ["", *(f"| {' | '.join(map(as_text, row))} |" for row in rows)] if table.rows else []


def number(value: float) -> str:
    return "-" if math.isnan(value) else significant(value, digits=3)


def _with_interval(point: float, low: float, high: float) -> str:
    """Give all three the decimals that show the largest with three digits, unless that hides the least."""
    largest = max(abs(point), abs(low), abs(high))
    if 0 < low < high / 10 or not (1e-3 <= largest < 1e15 and math.isfinite(point + low + high)):
        return f"{number(point)} ({number(low)} to {number(high)})"
    form = f"z,.{max(0, 2 - math.floor(math.log10(largest)))}f"
    return f"{point:{form}} ({low:{form}} to {high:{form}})"


def _estimate(statistic: Callable[..., Array], *samples: Array, paired: bool = False) -> str:
    if not min(map(len, samples)):
        return "-"
    point = float(statistic(*samples))
    if min(map(len, samples)) < 2:
        return number(point)
    return _with_interval(point, *statistics.bootstrap(statistic, *samples, paired=paired))


def _steps(group: Group) -> str:
    steps = sorted({run.env_steps for run in group.runs})
    return " to ".join(f"{each:,}" for each in dict.fromkeys(steps[:1] + steps[-1:])) or "-"


def scores_table(groups: list[Group], metric: str) -> Table:
    rows = [
        [
            group.env_id,
            group.label,
            count_of_runs(group),
            _steps(group),
            _estimate(statistics.mean, group.scores),
            _estimate(statistics.interquartile_mean, group.scores),
        ]
        for group in groups
    ]
    return Table(["env", "settings", "runs", "env steps", f"mean {metric}", "interquartile mean"], rows, 2)


def across_tasks_table(across: AcrossTasks) -> Table:
    rows = [
        [
            method.label,
            count_of_runs(*method.groups),
            _estimate(statistics.pooled_interquartile_mean, *method.scores),
        ]
        for method in across.methods
    ]
    return Table(["across tasks", "runs", "interquartile mean"], rows, 1)


def _with_seeds(table: Table, groups: list[Group]) -> Table:
    seeds = ["; ".join(f"{run.seed}: {run.fault or number(run.score)}" for run in x.started) for x in groups]
    rows = [[*row, cell] for row, cell in zip(table.rows, seeds, strict=True)]
    return Table([*table.header, "by seed"], rows)


def _pairs(groups: list[Group]) -> Iterator[tuple[Group, Group]]:
    """Yield each group with the first one of its env."""
    firsts: dict[str, Group] = {}
    for group in groups:
        first = firsts.setdefault(group.env_id, group)
        if group is not first:
            yield group, first


def _comparison(group: Group, first: Group) -> list[str]:
    """Runs of one seed start alike and are scored on the same episodes, so they are resampled together."""
    seeds = [run.seed for run in group.runs]
    paired = seeds == [run.seed for run in first.runs] and len(set(seeds)) == len(seeds)
    return [
        group.env_id,
        *(x.label if x.runs == x.started else f"{x.label} ({count_of_runs(x)})" for x in (group, first)),
        _estimate(statistics.mean_difference, group.scores, first.scores, paired=paired),
        _estimate(statistics.variance_ratio, group.scores, first.scores, paired=paired),
        f"{(group.scores > first.scores).sum()} of {len(seeds)}" if paired else "not paired",
    ]


def comparisons_table(groups: list[Group]) -> Table:
    rows = [_comparison(*pair) for pair in _pairs(groups) if min(len(x.runs) for x in pair) > 1]
    header = ["env", "settings", "against", "difference of means", "variance ratio", "seeds higher"]
    return Table(header, rows, 3)


def _env_settings(run: RunRecord) -> dict[str, object]:
    return {key: x for key, x in run.settings.items() if key.startswith(_ENV_SETTINGS) and x is not None}


def _notes(groups: list[Group], problems: dict[Path, str], metric: str) -> Iterator[str]:
    for folder, problem in problems.items():
        yield f"Left out {folder}: {problem}."
    for group in groups:
        name = f"{group.env_id}, {group.label}"
        if len({run.env_steps for run in group.runs}) > 1:
            lengths = "; ".join(f"{run.folder} has {run.env_steps:,}" for run in group.runs)
            yield f"The runs of {name} are of unequal length, so the shortest ends their curve: {lengths}."
        if len({run.seed for run in group.runs}) < len(group.runs):
            yield f"The runs of {name} repeat a seed, so their intervals are too narrow."
        if len(codes_of(group.runs)) > 1:
            yield f"The runs of {name} share a label, but your code differs between them."
        if any(run.rows and run.rows[-1].get("eval_cut") for run in group.runs):
            yield f"The last evaluations of {name} cut episodes that had not ended."
        for run in group.runs:
            if not run.curve(metric):
                yield f"{run.folder} has no curve in its metrics.csv."
    unlike = [
        x.env_id
        for x, first in _pairs(groups)
        if _env_settings(x.started[0]) != _env_settings(first.started[0])
    ]
    for env_id in dict.fromkeys(unlike) if "return" in metric else ():
        yield f"The groups of {env_id} differ in the env's settings, so their rewards may differ too."


def _across_tasks(across: AcrossTasks) -> list[str]:
    ranges = "; ".join(
        f"{env} from {number(low)} to {number(high)}" for env, (low, high) in across.ranges.items()
    )
    lines = ["", f"Across tasks, scores are scaled so that these run from 0 to 1: {as_text(ranges)}."]
    if across.methods:
        lines += ["The intervals resample each task's runs apart."]
        lines += [*as_markdown(across_tasks_table(across)), "", "![Across tasks](across_tasks.png)"]
    if across.incomplete:
        labels = as_text("; ".join(across.incomplete))
        lines += [
            "",
            f"These lack a score on some task: {labels}. One label of --labels joins runs as a method.",
        ]
    return lines


def markdown(groups: list[Group], across: AcrossTasks | None, problems: dict[Path, str], metric: str) -> str:
    lines = [f"The final {as_text(metric)} of each run. In brackets: 95% bootstrap intervals over the runs."]
    lines += as_markdown(_with_seeds(scores_table(groups, metric), groups))
    lines += as_markdown(comparisons_table(groups))
    if across:
        lines += _across_tasks(across)
    if notes := [f"- {as_text(note)}" for note in _notes(groups, problems, metric)]:
        lines += ["", *notes]
    return "\n".join(lines) + "\n"
