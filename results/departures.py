"""Where a policy leaves the actions of the recording that it has learned from. `N` steps."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.common.digits import significant
from rollforge.common.errors import log
from rollforge.common.io.files import as_text_cell, write_text
from rollforge.envs.base import Array, EnvSpec

FILE = "departures.csv"
_BANDS = 5


class Departures:
    """A step departs if the policy takes another option, or an amount over a standard deviation away.

    Args:
        spec: The env's.
        names: A table's name for each entry of its `observations` and `actions`.
        observations: [N, O], flat.
        recorded: [N, entries], the recorded actions in the env's terms.
        chosen: The same for the policy's.
    """

    def __init__(
        self, spec: EnvSpec, names: dict[str, list[str]], observations: Array, recorded: Array, chosen: Array
    ) -> None:
        self._recorded = recorded
        self._chosen = chosen
        self._actions = names.get("actions") or [f"action[{entry}]" for entry in range(recorded.shape[1])]
        self._entries = {
            f"{group.name}[{entry}]": values
            for group in spec.groups
            if not group.is_image
            for entry, values in enumerate(spec.group(observations, group.name).T)
        }
        if len(names.get("observations", ())) == len(self._entries):
            self._entries = dict(zip(names.get("observations", ()), self._entries.values(), strict=True))
        self._discrete = spec.discrete
        if spec.discrete:
            self._gaps = (chosen != recorded).astype(float)
            self._departs = self._gaps.any(1)
        else:
            spread = recorded.std(0)
            self._gaps = np.abs(chosen - recorded) / np.where(spread > 0, spread, np.inf)
            self._departs = (self._gaps > 1).any(1)

    def _bands(self) -> Iterator[tuple[float, str]]:
        """Yield the share of departures in each fifth of each observed entry's values, and that fifth."""
        for name, values in self._entries.items():
            edges = np.unique(np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower"))
            band = np.searchsorted(edges, values)
            for inside in (band == each for each in np.unique(band)):
                if 1 / (2 * _BANDS) <= inside.mean() < 1:
                    low, high = (significant(float(end(values[inside]))) for end in (np.min, np.max))
                    yield float(self._departs[inside].mean()), f"{name} is from {low} to {high}"

    def _sentences(self) -> Iterator[str]:
        how = "" if self._discrete else " by over a standard deviation"
        yield f"The policy leaves the recorded action{how} in {self._departs.mean():.0%} of steps"
        share, where = max(self._bands(), default=(0.0, ""))
        yield f", and most often ({share:.0%}) where {where}." if share else "."
        if not self._discrete:
            entry = int(self._gaps.mean(0).argmax())
            ours, theirs = (
                significant(float(each[:, entry].mean())) for each in (self._chosen, self._recorded)
            )
            yield f" Its {self._actions[entry]} averages {ours}, against {theirs} in the recording."

    def report(self, folder: Path, places: list[tuple[str, int]]) -> dict[str, Any]:
        """Write the steps, given each one's file and row, and return entries for `summary.json`."""
        text = io.StringIO()
        writer = csv.writer(text)
        titles = [f"{whose} {name}" for name in self._actions for whose in ("recorded", "policy")]
        writer.writerow(["file", "row", "gap", *titles])
        gaps = self._gaps.max(1)
        for step in np.argsort(-gaps, kind="stable"):
            actions = np.stack([self._recorded[step], self._chosen[step]], 1).ravel()
            file, row = places[step]
            writer.writerow([as_text_cell(file), row, *(f"{x:.6g}" for x in (gaps[step], *actions))])
        write_text(folder / FILE, text.getvalue())
        log.info(f"{''.join(self._sentences())} {folder / FILE} has the steps.")
        return {"departure_share": float(self._departs.mean())}
