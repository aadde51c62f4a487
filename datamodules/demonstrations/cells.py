"""The cells of a CSV or Parquet table as numbers, a block of rows at a time. `R` rows."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rollforge.common.errors import RollforgeError, require, require_extra
from rollforge.common.io.csv_table import MARKS, Table, find_table, read_number
from rollforge.common.io.files import encoding_of
from rollforge.envs.base import Array

Block = Any
"""A pandas `DataFrame`, whose index has each row's number in the file."""

_BLOCK_ROWS = 65_536
_HEAD_BYTES = 2**20
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class TableFile(Protocol):
    header: list[str]
    mark: str
    """The decimal mark of cells that are text."""

    def blocks(self, names: Collection[str], labels: Collection[str]) -> Iterator[Block]:
        """Yield some columns. Those among them that are `labels` are not taken for numbers."""


class CsvFile:
    """A table whose rows are numbered as a spreadsheet numbers them. `score` says how good a header is."""

    def __init__(self, path: Path, score: Callable[[list[str]], int]) -> None:
        require_extra("data", "pandas", str(path))
        self._path = path
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:  # which may end within a character of UTF-8
            head = head.rstrip(bytes(range(128, 256)))
        self._encoding = encoding_of(head)
        with self._open() as text:
            self._head = "".join(text.readlines(_HEAD_BYTES // 8))
        tests: list[Callable[[list[str]], bool]] = [
            lambda cells: score(cells) > 1,
            lambda cells: score(cells) > 0 and len(cells) > 1,
            lambda cells: sum(map(bool, cells)) > 1,  # for the message that names a missing column
        ]
        found = next(filter(None, (find_table(self._head, path, test) for test in tests)), None)
        if found is None:
            raise RollforgeError(f"{path} has no header row that names its columns")
        self._table = found
        self.header = found.header.cells
        self.mark = "."

    def _open(self) -> Any:
        encoding = "utf_8_sig" if self._encoding == "utf_8" else self._encoding
        return self._path.open(encoding=encoding, errors="replace")

    def _choose_mark(self, table: Table, places: list[int]) -> str:
        """The first cell that only one decimal mark can read decides for the whole file."""
        unclear = ""
        for line, row in table.rows:
            for cell in (row[place] for place in places if place < len(row)):
                point, comma = (_number(cell, mark) for mark in MARKS)
                if (point is None) != (comma is None):
                    return "." if comma is None else ","
                if "," in cell or ("." in cell and table.delimiter == ";"):
                    unclear = unclear or (f"row {line}: {cell!r}" if point is not None else "")
        require(
            not unclear,
            f"{self._path}, {unclear} may have decimals or thousands: save numbers without separators of "
            "thousands, and with other than three decimals",
        )
        return "," if table.delimiter == ";" else "."

    def blocks(self, names: Collection[str], labels: Collection[str]) -> Iterator[Block]:
        import pandas

        header, above = self.header, self._table.header.line
        places = {name: header.index(name) for name in names}
        self.mark = self._choose_mark(self._table, [places[name] for name in names if name not in labels])
        with self._open() as text:
            for _ in range(above):
                text.readline()
            reader = pandas.read_csv(
                text,
                sep=self._table.delimiter,
                decimal=self.mark,
                names=range(len(header) + 1),
                index_col=False,
                dtype={places[name]: str for name in labels},
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                chunksize=_BLOCK_ROWS,
            )
            try:
                for block in reader:
                    block.index += above + 1
                    yield self._without_padding(block)[[*places.values()]].set_axis([*places], axis=1)
            except pandas.errors.ParserError as error:
                row = re.search(r"fields in line (\d+)", str(error))
                raise self._too_wide(above + int(row[1])) if row else error from None

    def _too_wide(self, row: int) -> RollforgeError:
        return RollforgeError(
            f"{self._path}, row {row}: more cells than the header has: quote a decimal comma"
        )

    def _without_padding(self, block: Block) -> Block:
        """Drop blank rows and repeats of the header."""
        if (beyond := block.pop(len(self.header)).notna()).any():
            raise self._too_wide(beyond.idxmax())
        block = block.dropna(how="all")
        if any(dtype.kind != "O" and self.header[place] for place, dtype in block.dtypes.items()):
            return block
        cells = block.fillna("").astype(str).apply(lambda column: column.str.strip())
        return block[(cells != self.header).any(axis=1)]


class ParquetFile:
    """A table whose rows are numbered from 0. A cell may hold a list of numbers."""

    mark = "."

    def __init__(self, path: Path) -> None:
        for module in ("pandas", "pyarrow"):
            require_extra("data", module, str(path))
        import pyarrow.parquet

        self._file = pyarrow.parquet.ParquetFile(path, pre_buffer=False)
        self.header: list[str] = self._file.schema_arrow.names

    def blocks(self, names: Collection[str], labels: Collection[str]) -> Iterator[Block]:
        start = 0
        for batch in self._file.iter_batches(_BLOCK_ROWS, columns=[*names], use_threads=False):
            block = batch.to_pandas(ignore_metadata=True)
            block.index += start
            start += len(block)
            yield block


def _refuse(column: Any, wrong: Array, problem: str, path: Path) -> None:
    if wrong.any():
        cell = column.iloc[int(wrong.argmax())]
        is_empty = column.isna().iloc[int(wrong.argmax())]
        shown = "is empty or NaN" if is_empty else f"is {str(cell)[:60]!r}, {problem}"
        raise RollforgeError(f"{path}, row {column.index[wrong.argmax()]}: {column.name} {shown}")


def _number(cell: Any, mark: str) -> float | None:
    """Also read money as accounts show it, such as `($1.50)` or `1,50- €`."""
    if not isinstance(cell, str):
        return float(cell)
    text = "".join(x for x in unicodedata.normalize("NFKC", cell) if unicodedata.category(x) != "Sc").strip()
    if negative := re.fullmatch(r"\((.+)\)|(.+)-", text):
        text = f"-{(negative[1] or negative[2]).strip()}"
    return _WORDS.get(text.lower(), read_number(text, mark))


def _parsed(column: Any, mark: str) -> Array:
    """Return [R] or [R, size], with NaN for whatever is no number."""
    if column.dtype.kind in "biuf":
        return np.asarray(column, np.float64)
    if isinstance(first := column.iloc[0], np.ndarray):
        rows = (x if np.shape(x) == first.shape else np.full(first.shape, np.nan) for x in column)
        return np.array([*rows], np.float64)
    codes, cells = column.factorize()
    return np.array([*(_number(cell, mark) for cell in cells), None], np.float64).take(np.asarray(codes))


def numbers_in(column: Any, mark: str, path: Path) -> Array:
    """Return a block's column as [R, size], or name the first row that has no finite number there."""
    with np.errstate(over="ignore"):
        values = _parsed(column, mark).reshape(len(column), -1).astype(np.float32)
    _refuse(column, ~np.asarray(np.isfinite(values).all(1)), "where a finite number is needed", path)
    return values


def flags_in(column: Any, mark: str, path: Path) -> Array:
    """Return a block's column as [R] of true or false."""
    values = _parsed(column, mark)
    _refuse(column, (values != 0) & (values != 1), "where true or false is needed", path)
    return np.asarray(values == 1)


def _dates(column: Any, form: str) -> Any:
    import pandas

    return pandas.to_datetime(column, errors="coerce", format=form, utc=True)


def date_format(column: Any, mark: str, path: Path) -> str:
    """Return the format of the dates in a table's first block, or an empty text if they are numbers."""
    from pandas.tseries.api import guess_datetime_format

    first = str(column.iloc[0]).strip()
    if column.dtype.kind in "biuf" or _number(first, mark) is not None:
        return ""
    if _dates(column[:1], "ISO8601").notna().all():
        return "ISO8601"
    orders = (True,) if re.match(r"\d+\.\d+\.", first) else (True, False)  # dots put the day first
    with warnings.catch_warnings(action="ignore"):
        forms = {guess_datetime_format(first, dayfirst=each) or "ISO8601" for each in orders}
    (most, form), *others = sorted(
        ((_dates(column, each).notna().sum(), each) for each in forms), reverse=True
    )
    require(
        not others or others[0][0] < most,
        f"{path}, row {column.index[0]}: in {first!r} the day or the month may come first: set "
        f"columns.time_format to {' or '.join(sorted(forms))}",
    )
    return str(form)


def times_in(column: Any, form: str, mark: str, path: Path) -> Array:
    """Return a block's column of numbers, or of dates in that format, as [R]. Dates become seconds."""
    import pandas

    if form:
        times = np.asarray((_dates(column, form) - pandas.Timestamp(0, tz="UTC")).dt.total_seconds())
    else:
        times = _parsed(column, mark)
    _refuse(column, ~np.isfinite(times), "where a number, or a date in one format, is needed", path)
    return times


def labels_in(column: Any, known: dict[str, int], path: Path) -> Array:
    """Return a number for each cell of a block's column, [R]. New labels are added to `known`."""
    codes, labels = column.factorize()
    _refuse(column, codes < 0, "", path)
    numbers = np.array([known.setdefault(str(each).strip(), len(known)) for each in labels], np.int32)
    return numbers.take(np.asarray(codes))
