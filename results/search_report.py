"""A search's part of a report: its best trials, its history, and which settings mattered."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import FrozenTrial

from rollforge.results.figures import plain
from rollforge.results.study import FEWEST_FOR_IMPORTANCE, Trials, describe, last_score, outcome
from rollforge.results.tables import Table, as_markdown, as_text, number

_BEST_SHOWN = 5
_COLUMNS = 3
_STYLES: dict[str, dict[str, Any]] = {
    "complete": {"color": "C0", "marker": "o", "label": "complete"},
    "pruned": {"color": "0.65", "marker": ".", "label": "pruned, at its last evaluation"},
    "failed": {"color": "C3", "marker": "x", "label": "failed"},
}


def _scatter(axes: Axes, trials: Trials, places: dict[int, float]) -> None:
    """Draw each trial's score at its place. One that failed has none, and is marked at the worse edge."""
    edge = 0.975 if trials.minimize else 0.025
    for kind, style in _STYLES.items():
        shown = [trial for trial in trials.having(kind) if trial.number in places]
        heights = [edge if kind == "failed" else last_score(trial) for trial in shown]
        transform = axes.get_xaxis_transform() if kind == "failed" else axes.transData
        if shown:
            axes.plot([places[x.number] for x in shown], heights, ls="", ms=5, transform=transform, **style)
    axes.grid(alpha=0.3)


def _draw_history(axes: Axes, trials: Trials) -> None:
    _scatter(axes, trials, {trial.number: trial.number for trial in trials.all})
    better = np.fmin if trials.minimize else np.fmax
    best = better.accumulate([math.nan if trial.value is None else trial.value for trial in trials.all])
    axes.step(range(len(best)), best, where="post", color="C1", label="best so far", zorder=1)
    axes.set(title="History", xlabel="trial")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_importances(axes: Axes, shares: dict[str, float]) -> None:
    axes.set_title("Which settings mattered")
    if not shares:
        axes.text(0.5, 0.5, f"This needs {FEWEST_FOR_IMPORTANCE} trials.", ha="center")
        axes.set_axis_off()
        return
    bars = axes.barh([plain(key) for key in shares], list(shares.values()))
    axes.bar_label(bars, fmt="{:.0%}", padding=2, fontsize=8)
    axes.set(xlim=(0, 1.2 * max(shares.values()) or 1), xticks=[], xlabel="share of importance")
    axes.invert_yaxis()


def _draw_setting(axes: Axes, trials: Trials, key: str) -> None:
    drawn = [trial for trial in trials.all if key in trial.params]
    kind = drawn[0].distributions[key]
    _scatter(axes, trials, {trial.number: kind.to_internal_repr(trial.params[key]) for trial in drawn})
    if isinstance(kind, CategoricalDistribution):
        axes.set_xticks(range(len(kind.choices)), [plain(str(each))[-24:] for each in kind.choices])
        axes.set_xlim(-0.5, len(kind.choices) - 0.5)
    elif getattr(kind, "log", False):
        axes.set_xscale("log")
    elif isinstance(kind, IntDistribution):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel(plain(key))


def search_figure(trials: Trials, metric: str) -> Figure:
    """Optuna's own charts leave out pruned and failed trials, which show where the bad settings are."""
    shares = trials.importances
    keys = list(dict.fromkeys([*shares, *(key for trial in trials.all for key in trial.params)]))
    rows = math.ceil(len(keys) / _COLUMNS)
    figure = Figure(figsize=(11, 3.6 + 2.6 * rows), layout="constrained")
    grid = figure.add_gridspec(2, 1, height_ratios=[3.6, 2.6 * rows or 0.1])
    top, bottom = (figure.add_subfigure(grid[row]) for row in range(2))
    history, importances = top.subplots(1, 2, width_ratios=[2.4, 1])
    _draw_history(history, trials)
    history.set_ylabel(plain(metric))
    _draw_importances(importances, shares)
    for index, key in enumerate(keys, start=1):
        _draw_setting(bottom.add_subplot(rows, _COLUMNS, index, ylabel=plain(metric)), trials, key)
    top.legend(*history.get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=9)
    return figure


def _row(trial: FrozenTrial) -> list[str]:
    return [str(trial.number), number(last_score(trial)), *describe(trial).values()]


def search_markdown(folder: Path, trials: Trials, metric: str, picture: Path) -> str:
    shares = trials.importances
    lines = [f"## The search in {as_text(folder)}", "", f"![The search]({picture.name})", "", trials.tally()]
    if best := [trial for trial in trials.ranked() if outcome(trial) == "complete"][:_BEST_SHOWN]:
        lines += ["", "These trials scored best, which is partly luck. Judge the best by its fresh seeds."]
        lines += as_markdown(Table(["trial", metric, *best[0].params], [*map(_row, best)]))
    lines += as_markdown(Table(["setting", "importance"], [[key, f"{x:.0%}"] for key, x in shares.items()]))
    failed = [
        f"- Trial {x.number} failed: {as_text(x.user_attrs['failure'])}" for x in trials.having("failed")
    ]
    if failed:
        lines += ["", *failed]
    return "\n".join(lines) + "\n"
