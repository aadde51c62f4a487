"""Clips of an env that cannot be filmed, as curves over time."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rollforge.common.io.files import replacing
from rollforge.envs.base import Array, EnvSpec

_MAX_PANELS, _COLUMNS = 24, 4


def plot_clips(folder: Path, clips: Mapping[str, tuple[Array, Array]], spec: EnvSpec) -> None:
    """Write a picture for each clip's observations and actions. Every picture has the others in grey."""
    from matplotlib.figure import Figure

    curves = {
        name: np.column_stack([seen, done.reshape(len(done), -1)]) for name, (seen, done) in clips.items()
    }
    width = next(iter(curves.values())).shape[1]
    titles = [f"{group.name}[{index}]" for group in spec.groups for index in range(group.size)]
    titles += [f"action[{index}]" for index in range(width - len(titles))]
    shown = range(min(width, _MAX_PANELS))
    columns = min(_COLUMNS, len(shown))
    rows = -(-len(shown) // columns)
    figure = Figure(figsize=(3 * columns, 0.6 + 2 * rows), layout="constrained")
    lines = []
    for column in shown:
        axes = figure.add_subplot(rows, columns, column + 1)
        axes.set(title=titles[column].replace("$", r"\$"), xlabel="step")
        for values in curves.values():
            axes.plot(values[:, column], color="0.88", linewidth=0.8)
        lines += axes.plot([], color="tab:blue", linewidth=2)
    for name, values in curves.items():
        for column, line in zip(shown, lines, strict=True):
            line.set_data(np.arange(len(values)), values[:, column])
        figure.suptitle(name)
        with replacing(folder / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=80)
        figure.set_layout_engine("none")  # the first picture has settled it
