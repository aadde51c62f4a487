"""The loggers of `metrics.csv` and of TensorBoard, both of which a resume rewinds to its checkpoint."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only

from rollforge.common.errors import RollforgeError
from rollforge.common.io.files import as_text_cell, write_text
from rollforge.common.io.metrics_file import Record, read_records


def _format(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _legible(name: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)


class MetricsCSV(Logger):
    """Lightning's own CSV logger deletes its file on resume, and counts optimiser steps."""

    def __init__(self, folder: Path, resumed_at: int | None = None) -> None:
        self._path = folder / "metrics.csv"
        self._resumed_at = resumed_at
        self._columns: list[str] = []
        self._headings: dict[str, str] = {}
        self._pending: dict[str, float] = {}
        self._as_written: tuple[int, int] | None = None

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self._path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """`config.yaml` has them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        for name in sorted(metrics.keys() - self._headings.keys()):
            self._add_heading(name)
        self._pending |= {self._headings[name]: float(value) for name, value in metrics.items()}
        if "env_steps" not in metrics:
            return  # from `self.log` or one of Lightning's callbacks: it joins our next row
        row, self._pending = self._pending, {}
        if row.keys() <= set(self._columns) and self._stamp() == self._as_written:
            try:
                with self._path.open("a", encoding="utf-8", newline="") as file:
                    file.write(_format([self._cells(row)]))
            except OSError as error:
                raise RollforgeError(f"cannot write {self._path}: {error.strerror}") from error
        else:
            self._rewrite(row)
        self._as_written = self._stamp()

    def _add_heading(self, name: str) -> None:
        """Give a metric a heading that reads back as it was written. Readers drop the space around a cell."""
        heading = _legible(name.strip())
        while heading in self._headings.values():
            heading += "_"
        self._headings[name] = heading

    def _stamp(self) -> tuple[int, int] | None:
        """Changes when someone else saves the file, perhaps in a form that our rows cannot be added to."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    def _rewrite(self, row: Record) -> None:
        rows = read_records(self._path)
        if not self._columns:
            rows = [
                old for old in rows if self._resumed_at is not None and old["env_steps"] <= self._resumed_at
            ]
        rows.append(row)
        self._columns = ["env_steps", *sorted({name for each in rows for name in each} - {"env_steps"})]
        write_text(self._path, _format([map(as_text_cell, self._columns), *map(self._cells, rows)]))

    def _cells(self, row: Record) -> list[Any]:
        cells = (row.get(name, "") for name in self._columns[1:])
        return [int(row["env_steps"]), *(as_text_cell(x) if isinstance(x, str) else x for x in cells)]


class TensorBoardEvents(TensorBoardLogger):
    """Lightning's logger, kept from writing until the first metrics: a refused run leaves no trace."""

    def __init__(self, folder: Path, resumed_at: int | None = None) -> None:
        purge_step = None if resumed_at is None else resumed_at + 1
        super().__init__(
            folder, name="tensorboard", version="", default_hp_metric=False, purge_step=purge_step
        )
        self._started = False

    @property
    def experiment(self) -> Any:
        return super().experiment if self._started else None

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._started = True
        super().log_metrics(metrics, step)

    def log_summary(self, summary: Any, step: int) -> None:
        self._started = True
        self.experiment.file_writer.add_summary(summary, step)

    def save(self) -> None:
        """Lightning's writes the hyper-parameters here. `config.yaml` has them."""
