"""`ranking.csv`, as people and spreadsheets save it."""

import codecs
import csv
import difflib
import io
import math
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from rollforge.common.errors import RollforgeError, require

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
)
_RANK_HEADERS = ("rank", "score", "ranking", "rating", "return")

Rows = list[tuple[int, list[str]]]


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _clean(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip()


def _find_table(path: Path) -> tuple[Rows, int, int, int]:
    """Return the rows below the header, the columns of names and ranks, and the header's width."""
    text = _decode(path.read_bytes())
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [_clean(cell) for cell in row]) for row in reader]
        except csv.Error as error:
            raise RollforgeError(f"{path}, line {reader.line_num}: {error}") from error
        for index, (line, row) in enumerate(rows):
            titles = [re.sub(r"[\s_-]|\(.*\)", "", cell.lower()) for cell in row]
            names = [titles.index(title) for title in _NAME_HEADERS if title in titles]
            ranks = [column for column, title in enumerate(titles) if title in _RANK_HEADERS]
            if names and ranks:
                found = " and ".join(row[column] for column in ranks)
                require(len(ranks) == 1, f"{path}, line {line}: {found} could each be the ranking: keep one")
                body = [(n, cells) for n, cells in rows[index + 1 :] if any(cells) and cells != row]
                return body, names[0], ranks[0], len(row)
    raise RollforgeError(f"{path} needs a header row with the columns episode and score (higher is better)")


def _parse_ranks(cells: dict[int, str], path: Path) -> dict[int, float]:
    """Read a column of numbers. One decimal mark holds for all, so that it cannot change their order."""
    texts = {
        line: re.sub(r"(?<=\d)[ '\u2019](?=\d{3})", "", cell).replace("\u2212", "-")
        for line, cell in cells.items()
    }

    def read(decimal: str, grouping: str) -> dict[int, float]:
        whole = rf"(\d*|[1-9]\d{{0,2}}(\{grouping}\d{{3}})+)"
        pattern = re.compile(rf"[-+]?(?=\{decimal}?\d){whole}(\{decimal}\d*)?([eE][-+]?\d+)?", re.ASCII)
        fitting = {line: text for line, text in texts.items() if pattern.fullmatch(text)}
        numbers = {
            line: float(text.replace(grouping, "").replace(decimal, ".")) for line, text in fitting.items()
        }
        return {line: number for line, number in numbers.items() if math.isfinite(number)}

    points, commas = read(".", ","), read(",", ".")
    if len(points) == len(commas) == len(texts) and any("," in text for text in texts.values()):
        line = next(line for line, text in texts.items() if "," in text)
        require(
            sorted(texts, key=points.__getitem__) == sorted(texts, key=commas.__getitem__),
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


def read_ranking(path: Path, episodes: Collection[str]) -> dict[str, float]:
    """Return the rank of each of `episodes`, which the file names with or without `.npz`."""
    rows, name_column, rank_column, width = _find_table(path)
    known = {_clean(name): name for name in episodes}
    lines: dict[str, int] = {}
    cells: dict[int, str] = {}
    for line, row in rows:
        require(
            not any(row[width:]),
            f"{path}, line {line}: more cells than the header has: quote a decimal comma",
        )
        row = row + [""] * (width - len(row))
        written = re.sub(r"\.npz$", "", row[name_column], flags=re.IGNORECASE)
        name = known.get(written) or known.get(written.removeprefix("'"))
        if name is None:
            nearest = "".join(f": did you mean {x}?" for x in difflib.get_close_matches(written, known, n=1))
            raise RollforgeError(f"{path}, line {line}: there is no episode {row[name_column]!r}{nearest}")
        require(
            name not in lines, f"{path}, line {line}: {name} was already ranked on line {lines.get(name)}"
        )
        lines[name], cells[line] = line, row[rank_column]
    missing = [name for name in episodes if name not in lines]
    require(not missing, f"{path} has no row for {', '.join(missing[:3])}{', ...' * (len(missing) > 3)}")
    numbers = _parse_ranks(cells, path)
    return {name: numbers[line] for name, line in lines.items()}
