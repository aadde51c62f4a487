"""A report's figures: learning curves with one panel per env, and methods compared across tasks."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollforge.common.errors import require
from rollforge.common.io.files import replacing
from rollforge.envs.base import Array
from rollforge.results import statistics
from rollforge.results.across_tasks import AcrossTasks
from rollforge.results.groups import Group, count_of_runs

XAxis = Literal["env_steps", "wall_seconds"]

_MOST_POINTS = 200
_MOST_COLOURS = 10
_AXIS_NAMES = {"env_steps": "env steps", "wall_seconds": "wall time (s)"}


class Look(NamedTuple):
    """What a paper sets for the curves. Whatever is left empty follows from the runs."""

    ylabel: str = ""
    titles: Sequence[str] = ()
    size: Sequence[float] = ()


def plain(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would read a formula


def save(figure: Figure, path: Path) -> None:
    """Write the format that the path's ending names. A PDF gets TrueType fonts, which publishers ask for."""
    with matplotlib.rc_context({"pdf.fonttype": 42, "svg.fonttype": "none"}), replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=110)


def smoothed(values: Array, window: int) -> Array:
    """Return a centred moving average. It narrows toward both ends, so they keep their values."""
    places = np.arange(len(values))
    reach = np.minimum(window // 2, np.minimum(places, places[::-1]))
    sums = np.concatenate([[0], values.cumsum()])
    return np.asarray((sums[places + reach + 1] - sums[places - reach]) / (2 * reach + 1))


def common_curve(group: Group, metric: str, x: XAxis = "env_steps", smooth: int = 1) -> tuple[Array, Array]:
    """Return the places on the axis that all runs span, and each run's values there, [places, runs]."""
    curves = [curve for run in group.runs if (curve := run.curve(metric, x))]
    start = max(map(min, curves), default=0)
    end = min(map(max, curves), default=0)
    places = np.array(sorted({place for curve in curves for place in curve if start <= place <= end}))
    if len(places) > _MOST_POINTS:
        places = np.linspace(start, end, _MOST_POINTS)
    values = [np.interp(places, list(each), smoothed(np.array([*each.values()]), smooth)) for each in curves]
    return places, np.array(values).T


def _colours(groups: list[Group], everywhere: list[Group]) -> dict[str, str]:
    """Give a label the same colour in every panel. Where there are too many, only the highest get one."""
    labels = list(dict.fromkeys(group.label for group in everywhere))
    if len(labels) > _MOST_COLOURS:
        highest = sorted((x for x in groups if x.runs), key=lambda group: -group.scores.mean())[
            :_MOST_COLOURS
        ]
        labels = [group.label for group in groups if any(group is each for each in highest)]
    return {label: f"C{index}" for index, label in enumerate(labels)}


def _draw_band(axes: Axes, places: Array, values: Array, band: Array, colour: str) -> Any:
    axes.fill_between(places, *band, color=colour, alpha=0.2, linewidth=0)
    return axes.plot(places, values, color=colour, marker="o" if len(places) == 1 else None)[0]


def _draw_curves(axes: Axes, curves: list[tuple[Group, Array, Array]], colours: dict[str, str]) -> None:
    legend = []
    grey = []
    for group, places, values in curves:
        if not len(places):
            continue
        if group.label in colours:
            line = _draw_band(
                axes, places, values.mean(1), statistics.mean_band(values), colours[group.label]
            )
            label = f"{textwrap.fill(group.label, 50, max_lines=3)} (n = {count_of_runs(group)})"
            legend.append((line, plain(label)))
        else:
            marker = "o" if len(places) == 1 else None
            grey += axes.plot(places, values.mean(1), marker=marker, color="0.8", linewidth=0.7, zorder=0.5)
    if grey:
        legend.append((grey[0], f"{len(grey)} with lower scores"))
    if legend:
        axes.legend(*zip(*legend, strict=True), fontsize=8)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.margins(x=0)
    axes.grid(alpha=0.3)


def curves_figure(groups: list[Group], metric: str, x: XAxis, smooth: int, look: Look) -> Figure:
    """Draw each group's mean over its runs, with a 95% bootstrap band."""
    envs = list(dict.fromkeys(group.env_id for group in groups))
    columns = 2 if len(envs) == 4 else min(3, len(envs))
    rows = math.ceil(len(envs) / columns)
    require(
        len(look.titles) in (0, len(envs)), f"--titles takes one title for each env, in this order: {envs}"
    )
    require(
        all(1 <= side <= 100 for side in look.size), "--size takes a width and a height of 1 to 100 inches"
    )
    width, height = look.size or (5.6 if columns == 1 else 4.0 * columns, 3.3 * rows)
    figure = Figure(figsize=(width, height), layout="constrained")
    for index, (env_id, title) in enumerate(zip(envs, look.titles or envs, strict=True), start=1):
        axes = figure.add_subplot(rows, columns, index, title=plain(title))
        axes.set(xlabel=_AXIS_NAMES[x], ylabel=plain(look.ylabel or metric))
        own = [group for group in groups if group.env_id == env_id]
        curves = [(group, *common_curve(group, metric, x, smooth)) for group in own]
        _draw_curves(axes, curves, _colours(own, groups))
    return figure


def across_tasks_figure(across: AcrossTasks, groups: Sequence[Group]) -> Figure:
    """Draw each method's interquartile mean and its performance profile, with 95% stratified intervals."""
    methods = across.methods
    figure = Figure(figsize=(9, max(3.3, 0.45 * len(methods))), layout="constrained")
    means, profiles = figure.subplots(1, 2)
    means.use_sticky_edges = False
    pooled = np.concatenate([scores for method in methods for scores in method.scores])
    lowest = min(0.0, pooled.min())
    highest = max(1.0, pooled.max())
    thresholds = np.linspace(lowest - 0.01 * (highest - lowest), highest, _MOST_POINTS)
    labels = list(dict.fromkeys(group.label for group in groups))
    lines = []
    for row, method in enumerate(methods):
        colour = f"C{labels.index(method.label) if len(labels) <= _MOST_COLOURS else row}"
        low, high = statistics.bootstrap(statistics.pooled_interquartile_mean, *method.scores)
        means.barh(row, high - low, 0.5, low, color=colour, alpha=0.6)
        means.vlines(statistics.pooled_interquartile_mean(*method.scores), row - 0.25, row + 0.25, "black")
        shares = statistics.profile(thresholds, *method.scores)
        band = statistics.profile_band(thresholds, *method.scores)
        lines.append(_draw_band(profiles, thresholds, shares, band, colour))
    names = [plain(textwrap.fill(method.label, 30, max_lines=3)) for method in methods]
    means.set_yticks(range(len(methods)), names)
    means.set(title="Interquartile mean", xlabel="normalised score", ylim=(len(methods) - 0.4, -0.6))
    means.grid(axis="x", alpha=0.3)
    profiles.set(title="Performance profile", xlabel="normalised score", ylabel="share of runs above it")
    profiles.set_ylim(-0.02, 1.02)
    profiles.margins(x=0)
    profiles.grid(alpha=0.3)
    profiles.legend(lines, names, fontsize=8)
    return figure
