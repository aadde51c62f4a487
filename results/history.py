"""The curves of runs as one table, for a user's own analysis."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rollforge.common.errors import log, require
from rollforge.results.groups import group_runs
from rollforge.results.runs import find_results


def load_curves(*folders: str | Path | Iterable[str | Path]) -> list[dict[str, Any]]:
    """Return the rows of `metrics.csv` of all runs at or under the folders, for `pandas.DataFrame`.

    Each row also has its `run` folder, `env_id`, `seed`, the `label` that `report` gives its group, and
    each setting that differs between the runs. Runs that are unfinished give the rows that they have.
    """
    paths = [path for x in folders for path in ([x] if isinstance(x, str | os.PathLike) else x)]
    require(paths, "load_curves needs the folder of a run or a sweep")
    found = find_results([Path(path).expanduser() for path in paths], "env_steps")
    runs = [run for run in found.runs if run.rows]
    unread = {folder: x for folder, x in found.problems.items() if all(run.folder != folder for run in runs)}
    causes = "; ".join(f"{folder}: {cause}" for folder, cause in unread.items())
    require(runs, f"there are no curves: {causes or 'no run has logged a row'}")
    if unread:
        log.warning(f"Left out {causes}")
    keys = dict.fromkeys(key for run in runs for key in run.settings if key != "data.env_id")
    varied = [key for key in keys if any(run.settings.get(key) != runs[0].settings.get(key) for run in runs)]
    table = []
    for group in group_runs(runs):
        for run in group.started:
            names = {"run": str(run.folder), "env_id": group.env_id, "label": group.label, "seed": run.seed}
            settings = {key: _cell(run.settings.get(key)) for key in varied}
            table += [names | row | {"env_steps": int(row["env_steps"])} | settings for row in run.rows]
    return table


def _cell(value: Any) -> Any:
    return str(value) if isinstance(value, list) else value  # pandas cannot group by lists
