"""Reading a run's `metrics.csv`, as we wrote it or as a spreadsheet saved it again."""

import contextlib
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.csv_table import MARKS, Row, find_table, read_number
from rollforge.common.io.files import read_text

MAX_MEGABYTES = 1000
_STEPS = "env_steps"

Record = dict[str, Any]
"""A row's numbers, and its texts in any column of notes that someone has added."""


def read_metrics(path: Path) -> list[dict[str, float]]:
    """Return the numbers of each row, in the order of `env_steps`."""
    return [
        {name: x for name, x in record.items() if not isinstance(x, str)} for record in read_records(path)
    ]


def read_records(path: Path) -> list[Record]:
    """Return the rows by `env_steps`, without empty cells or a last line that a crash cut short."""
    try:
        return _records(read_text(path, MAX_MEGABYTES), path) if path.exists() else []
    except MemoryError as error:
        raise RollforgeError(f"{path} is too large for the memory that is free") from error


def _records(text: str, path: Path) -> list[Record]:
    if not text.strip():
        return []
    table = find_table(text, path, lambda cells: _STEPS in cells)
    if table is None:
        raise RollforgeError(f"{path} is damaged: it has no header row with the column {_STEPS}")
    names, rows = [name.removeprefix("'") for name in table.header.cells], list(table.rows)
    _require_no_rivals(names, rows, path)
    if rows and not text.endswith(("\n", "\r")) and _is_torn(rows[-1], len(names)):
        rows.pop()
    notes = _take_notes(names, rows)
    numbers = _numbers(rows, table.delimiter, path)
    records = [
        _record(names, row, values, path) | notes[row.line] for row, values in zip(rows, numbers, strict=True)
    ]
    return sorted(records, key=lambda record: record[_STEPS])


def _require_no_rivals(names: list[str], rows: list[Row], path: Path) -> None:
    """Columns of one name are read as one, unless a row has a value in two of them."""
    for name in (name for name, count in Counter(names).items() if name and count > 1):
        for row in rows:
            filled = [cell for each, cell in zip(names, row.cells, strict=False) if cell and each == name]
            require(len(filled) < 2, f"{path} has two columns named {name}: remove one")


def _is_number(cell: str) -> bool:
    return any(read_number(cell, mark) is not None for mark in MARKS)


def _is_torn(row: Row, width: int) -> bool:
    """Whether a line lacks cells, or ends within a number. Any other cut leaves a row that looks whole."""
    return len(row.cells) < width or bool(re.fullmatch(r"-|-?[\d.]+e[-+]?|na?|-?in?", row.cells[-1]))


def _take_notes(names: list[str], rows: list[Row]) -> dict[int, dict[str, str]]:
    """Empty each named column that has no number at all, and return its texts by line."""
    notes: dict[int, dict[str, str]] = defaultdict(dict)
    for column, name in enumerate(names):
        filled = [row for row in rows if column < len(row.cells) and row.cells[column]]
        if name not in ("", _STEPS) and not any(_is_number(row.cells[column]) for row in filled):
            for line, cells in filled:
                notes[line][name], cells[column] = cells[column].removeprefix("'"), ""
    return notes


def _numbers(rows: list[Row], delimiter: str, path: Path) -> list[list[float | None]]:
    """Read every cell, with the one decimal mark that suits them all."""
    if delimiter == ",":
        with contextlib.suppress(ValueError):  # the file as we write it, ten times as fast
            return [[float(cell) if cell else None for cell in row.cells] for row in rows]
    places = [(row.line, cell) for row in rows for cell in row.cells if cell]
    points, commas = ({cell: read_number(cell, mark) for _, cell in places} for mark in MARKS)
    unread = [[place for place in places if each[place[1]] is None] for each in (points, commas)]
    if all(unread):
        line, cell = min(unread, key=len)[0]
        other_mark = points[cell] is not None or commas[cell] is not None
        problem = "uses another decimal mark than the other cells" if other_mark else "is not a number"
        raise RollforgeError(f"{path}, line {line}: {cell[:40]!r} {problem}")
    for line, cell in [] if any(unread) else places:
        require(
            repr(points[cell]) == repr(commas[cell]),
            f"{path}, line {line}: in {cell!r} the mark may mean decimals or thousands: write a plain number",
        )
    numbers = commas if unread[0] else points
    return [[numbers.get(cell) for cell in row.cells] for row in rows]


def _record(names: list[str], row: Row, values: list[float | None], path: Path) -> Record:
    record = {name: value for name, value in zip(names, values, strict=False) if value is not None}
    if "" in record or any(row.cells[len(names) :]):
        raise RollforgeError(f"{path}, line {row.line}: a number is in a column that has no name")
    if not record.get(_STEPS, math.nan).is_integer():
        raise RollforgeError(f"{path}, line {row.line}: {_STEPS} must be a whole number")
    return record
