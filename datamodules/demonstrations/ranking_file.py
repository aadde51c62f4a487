"""`ranking.csv`, as people and spreadsheets save it."""

import contextlib
import difflib
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from rollforge.common.errors import RollforgeError, require
from rollforge.common.io.csv_table import MARKS, Row, find_table, read_number
from rollforge.common.io.files import read_text

MAX_MEGABYTES = 10

_NAME_HEADERS = (
    "episode",
    "file",
    "filename",
    "name",
    "id",
    "episodeid",
    "episodename",
    "demonstration",
    "demo",
    "clip",
)
_PLACE_HEADERS = ("rank", "ranking")
_RANK_HEADERS = (*_PLACE_HEADERS, "score", "rating", "return")
_TOO_WIDE = "more cells than the header has: quote a decimal comma"


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _title(cell: str) -> str:
    return re.sub(r"[\s_-]|\([^()]*\)", "", _clean(cell).lower())


def _columns(header: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns that could hold the names, the likeliest first, and those that could hold ranks."""
    titles = [_title(cell) for cell in header]
    names = [titles.index(title) for title in _NAME_HEADERS if title in titles]
    return names, [column for column, title in enumerate(titles) if title in _RANK_HEADERS]


def _parse_ranks(cells: dict[int, str], path: Path) -> dict[int, float]:
    """Read a column of numbers. One decimal mark holds for all, so that it cannot change their order."""

    def read(mark: str) -> dict[int, float]:
        numbers = {line: read_number(cell, mark) for line, cell in cells.items()}
        return {line: x for line, x in numbers.items() if x is not None and math.isfinite(x)}

    points, commas = map(read, MARKS)
    if len(points) == len(commas) == len(cells) and any("," in text for text in cells.values()):
        line = next(line for line, text in cells.items() if "," in text)
        require(
            sorted(cells, key=points.__getitem__) == sorted(cells, key=commas.__getitem__),
            f"{path}, line {line}: in {cells[line]!r} the comma may mark decimals or thousands: "
            "write a plain number",
        )
    numbers = max(points, commas, key=len)
    for line, cell in cells.items():
        problem = (
            "uses another decimal mark than the other rows" if line in points | commas else "is not a number"
        )
        require(line in numbers, f"{path}, line {line}: the rank {cell!r} {problem}")
    return numbers


def _as_scores(numbers: dict[int, float], path: Path, is_complete: bool) -> dict[int, float]:
    """Return scores for a column called `rank`, in which 1 is the best.

    Numbers that no ranking has, such as negative ones, are scores already. Ties may share a mean place.
    """
    if any(x < 0 or x % 0.5 for x in numbers.values()):
        return numbers
    first = min(numbers.values(), default=1)
    require(
        first >= 1 and (first < 2 or not is_complete),
        f"{path} has ranks that start at {first:g}, so it is unclear which end is the best: give the best "
        "the rank 1, or call the column score if higher is better",
    )
    return {line: -place for line, place in numbers.items()}


def _read_rows(path: Path) -> tuple[list[Row], bool]:
    """Return each row as its name, its rank, and whatever it has beyond the header's columns.

    The flag says whether the header calls those numbers places, and not scores.
    """
    table = find_table(read_text(path, MAX_MEGABYTES), path, lambda cells: all(_columns(cells)))
    if table is None:
        raise RollforgeError(
            f"{path} needs a header row with the columns episode and score (higher is better)"
        )
    header = table.header.cells
    (name_column, *_), rank_columns = _columns(header)
    require(
        len(rank_columns) == 1,
        f"{path}, line {table.header.line}: {' and '.join(header[column] for column in rank_columns)} "
        "could each be the ranking: keep one",
    )
    rows = [(line, [*map(_clean, row), *[""] * (len(header) - len(row))]) for line, row in table.rows]
    chosen = [Row(line, [row[name_column], row[rank_columns[0]], *row[len(header) :]]) for line, row in rows]
    return chosen, _title(header[rank_columns[0]]) in _PLACE_HEADERS


def read_answers(path: Path, clips: Collection[str]) -> tuple[dict[str, float | None], list[str]]:
    """Return the scores of a table that is still being filled in, and what is wrong with its other rows.

    A clip whose cell is empty has None. One without a row that can be read is left out.
    """
    known = {name: [name] for name in clips}
    scores: dict[str, float | None] = {}
    problems = []
    lines: dict[str, list[int]] = {}
    cells: dict[int, str] = {}
    rows, has_places = _read_rows(path)
    for line, (written, score, *beyond) in rows:
        where = f"{path}, line {line}"
        try:
            if score:
                require(not any(x[:1].isdecimal() for x in beyond), f"{where}: {_TOO_WIDE}")
                [name] = _named(written.lower(), known, where)
                _parse_ranks({line: score}, path)
                lines.setdefault(name, []).append(line)
                cells[line] = score
            else:
                with contextlib.suppress(RollforgeError):  # a row without a score may hold anything
                    scores[_named(written.lower(), known, where)[0]] = None
        except RollforgeError as error:
            problems.append(str(error))
    numbers = _parse_ranks(cells, path)
    if has_places:
        numbers = _as_scores(numbers, path, is_complete=False)
    for name, (first, *later) in lines.items():
        if other := next((line for line in later if numbers[line] != numbers[first]), None):
            problems.append(f"{path}, line {other}: {name} has another score on line {first}")
        else:
            scores[name] = numbers[first]
    return scores, problems


def read_ranking(
    path: Path, episodes: Collection[str], files: Mapping[str, list[str]] | None = None
) -> dict[str, float]:
    """Return the score of each of `episodes`, which the file names with or without `.npz`.

    A row may also name one of `files`, and so rank all the episodes that it holds.
    """
    known = {_clean(name): each for name, each in (dict(files or {}) | {x: [x] for x in episodes}).items()}
    lines: dict[str, int] = {}
    cells: dict[int, str] = {}
    rows, has_places = _read_rows(path)
    for line, (written, rank, *beyond) in rows:
        where = f"{path}, line {line}"
        require(not any(beyond), f"{where}: {_TOO_WIDE}")
        for name in _named(written, known, where):
            require(name not in lines, f"{where}: {name} was already ranked on line {lines.get(name)}")
            lines[name], cells[line] = line, rank
    missing = [name for name in episodes if name not in lines]
    require(not missing, f"{path} has no row for {', '.join(missing[:3])}{', ...' * (len(missing) > 3)}")
    numbers = _parse_ranks(cells, path)
    if has_places:
        numbers = _as_scores(numbers, path, is_complete=True)
    return {name: numbers[line] for name, line in lines.items()}


def _named(cell: str, known: dict[str, list[str]], where: str) -> list[str]:
    written = re.sub(r"\.(npz|mp4|png)$", "", cell, flags=re.IGNORECASE)
    if names := known.get(written) or known.get(written.removeprefix("'")):
        return names
    if written.isdecimal():  # a spreadsheet saves 007 as 7
        padded = [name for name in known if name.isdecimal() and name.lstrip("0") == written.lstrip("0")]
        if len(padded) == 1:
            return known[padded[0]]
    nearest = "".join(f": did you mean {x}?" for x in difflib.get_close_matches(written, known, n=1))
    raise RollforgeError(f"{where}: there is no episode {cell!r}{nearest}")
