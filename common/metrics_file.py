"""Reading a run's `metrics.csv`."""

import csv
import io
from pathlib import Path

from rollforge.common.errors import RollforgeError


def read_metrics(path: Path) -> list[dict[str, float]]:
    """Return a `metrics.csv`'s rows, without their empty cells, or a last line that a crash cut short."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
    try:
        return [
            {name.removeprefix("'"): float(cell) for name, cell in row.items() if cell}
            | {"env_steps": float(row["env_steps"])}
            for row in rows
        ]
    except (ValueError, TypeError, AttributeError, KeyError, csv.Error) as error:
        raise RollforgeError(f"{path} is damaged at line {rows.line_num}") from error
