"""A report's learning curves: one panel per env."""

import math
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollforge.common.io.files import replacing
from rollforge.envs.base import Array
from rollforge.results import statistics
from rollforge.results.groups import Group

_MOST_POINTS = 200
_MOST_COLOURS = 10


def common_curve(group: Group) -> tuple[Array, Array]:
    """Return the env steps that all runs span, and each run's values there, [steps, runs]."""
    curves = [run.curve for run in group.runs if run.curve]
    start, end = max(map(min, curves), default=0), min(map(max, curves), default=0)
    steps = np.array(sorted({step for curve in curves for step in curve if start <= step <= end}))
    if len(steps) > _MOST_POINTS:
        steps = np.linspace(start, end, _MOST_POINTS)
    return steps, np.array([np.interp(steps, list(curve), list(curve.values())) for curve in curves]).T


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would read a formula


def _draw(axes: Axes, groups: list[Group]) -> None:
    """Draw each group's mean. Where there are more groups than colours, all but the highest are grey."""
    curves = [(group, *common_curve(group)) for group in groups]
    curves = [each for each in curves if len(each[1])]
    scores = [np.mean([run.score for run in group.runs]) for group, _, _ in curves]
    coloured = set(np.argsort(np.negative(scores), kind="stable")[:_MOST_COLOURS])
    legend, grey = [], []
    for index, (group, steps, values) in enumerate(curves):
        marker = "o" if len(steps) == 1 else None
        if index in coloured:
            (line,) = axes.plot(steps, values.mean(1), marker=marker)
            axes.fill_between(
                steps, *statistics.mean_band(values), color=line.get_color(), alpha=0.2, linewidth=0
            )
            label = plain(f"{group.label} (n = {values.shape[1]})")
            legend.append((line, textwrap.fill(label, 55, max_lines=3)))
        else:
            grey += axes.plot(steps, values.mean(1), marker=marker, color="0.8", linewidth=0.7, zorder=0.5)
    legend += [(line, f"{len(grey)} with lower scores") for line in grey[:1]]
    if legend:
        axes.legend(*zip(*legend, strict=True), fontsize=8)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def plot(path: Path, groups: list[Group], metric: str) -> None:
    envs = list(dict.fromkeys(group.env_id for group in groups))
    columns = min(3, len(envs))
    rows = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(6.4 if columns == 1 else 4.6 * columns, 3.8 * rows), layout="constrained")
    for index, env_id in enumerate(envs, start=1):
        axes = figure.add_subplot(
            rows, columns, index, title=plain(env_id), xlabel="env steps", ylabel=plain(metric)
        )
        _draw(axes, [group for group in groups if group.env_id == env_id])
    figure.supxlabel("Means over runs, with 95% bootstrap bands", fontsize=9)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=110)
