"""Tables and numbers in CSV files, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from rollforge.common.errors import RollforgeError

MARKS = (".", ",")
"""The decimal marks. Beside each, the other may group thousands."""

_HEADER_WITHIN = 1000  # rows
_SPACED = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?((?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}(\{other}\d{{3}})+)(\{mark}\d*)?(e[-+]?\d+)?|nan|inf(inity)?)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in (MARKS, MARKS[::-1])
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: Row
    rows: Iterator[Row]
    """Those below the header, without blank ones and repeats of the header."""
    delimiter: str


def _rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield Row(reader.line_num, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise RollforgeError(f"{path}, line {reader.line_num}: {error}") from error


def find_table(text: str, path: Path, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Return the table under the first header, with whichever delimiter makes one. Titles may come before."""
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter, path)
        for _, header in zip(range(_HEADER_WITHIN), rows, strict=False):
            if is_header(header.cells):
                body = (row for row in rows if any(row.cells) and row.cells != header.cells)
                return Table(header, body, delimiter)
    return None


def read_number(cell: str, mark: str) -> float | None:
    """Return a cell's number if it is one, given its decimal mark."""
    text = _SPACED.sub("", cell).replace("\u2212", "-")
    if not _NUMBER[mark].fullmatch(text):
        return None
    return float(text.replace(",", "") if mark == "." else text.replace(".", "").replace(",", "."))
