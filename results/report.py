"""A report's folder: `report.md`, `table.tex` and the figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rollforge.common.errors import RollforgeError, require, require_extra
from rollforge.common.io.files import write_text
from rollforge.results import across_tasks, figures, latex, tables
from rollforge.results.groups import group_runs
from rollforge.results.runs import DEFAULT_METRIC, SEARCH_FILE, Found, find_results, metric_of_search

_TITLE = "# Report\n\n![Learning curves](curves.png)\n\n"
_TITLE_WITHOUT_RUNS = "# Report of a search\n\nNo run on a fresh seed has finished.\n\n"


@dataclass
class ReportSettings:
    """See the flags of the `report` command."""

    out: Path
    metric: str | None = None
    formats: Sequence[str] = ()
    labels: Sequence[str] = ()
    order: Sequence[str] = ()
    smooth: int = 1
    x: figures.XAxis = "env_steps"
    normalize: Sequence[str] = ()
    look: figures.Look = field(default_factory=figures.Look)


def _require_ours(page: Path, table: Path, pictures: list[Path]) -> None:
    """Only a page and a table of ours are overwritten, and only pictures that lie beside such a page."""
    beginnings = {page: (_TITLE, _TITLE_WITHOUT_RUNS), table: (latex.FIRST_LINE,)}
    foreign = [
        x
        for x, ours in beginnings.items()
        if x.is_file() and not x.read_text(errors="replace").startswith(ours)
    ]
    if not page.is_file():
        foreign += [picture for picture in pictures if picture.exists()]
    for path in foreign:
        raise RollforgeError(
            f"{path.parent} has a {path.name} that is not from this command: choose another --out"
        )


def _searches(found: Found, pictures: list[Path], endings: Sequence[str]) -> dict[Path, str]:
    """Draw each search that can be read, and return its text by its picture."""
    require_extra("search", "optuna", "the report of a search")
    from rollforge.results.search_report import search_figure, search_markdown
    from rollforge.results.study import Trials

    sections = {}
    for folder, picture in zip(found.searches, pictures, strict=True):
        try:
            trials = Trials.read(folder)
        except RollforgeError as error:
            found.problems[folder] = str(error)
            continue
        metric = metric_of_search(folder)
        figure = search_figure(trials, metric)
        for ending in endings:
            figures.save(figure, picture.with_suffix(ending))
        sections[picture] = search_markdown(folder, trials, metric, picture)
    return sections


def _describe_curves(settings: ReportSettings) -> str:
    smoothing = (
        f" Each run's curve is a moving average of {settings.smooth} points." if settings.smooth > 1 else ""
    )
    return f"Curves are means over runs, with 95% bootstrap bands.{smoothing}\n\n"


def write_report(paths: Sequence[Path], settings: ReportSettings) -> tuple[str, list[Path]]:
    """Report on the runs and searches at or under `paths`. Return the text, and the files written."""
    require(
        len(settings.labels) in (0, len(paths)),
        f"--labels takes one label for each of the {len(paths)} folders, but got {len(settings.labels)}",
    )
    require(
        settings.smooth % 2, f"--smooth must be odd, so that its window is centred, but is {settings.smooth}"
    )
    ranges = across_tasks.parse_ranges(settings.normalize)
    searched = (metric_of_search(path) for path in paths if (path / SEARCH_FILE).exists())
    metric = settings.metric or next(searched, DEFAULT_METRIC)
    found = find_results(paths, metric, settings.labels)
    groups = group_runs(found.runs, settings.order) if any(not run.fault for run in found.runs) else []
    across = across_tasks.compare(groups, metric, ranges)

    out = settings.out
    page = out / "report.md"
    table = out / "table.tex"
    drawn = (
        {
            out / "curves.png": figures.curves_figure(
                groups, metric, settings.x, settings.smooth, settings.look
            )
        }
        if groups
        else {}
    )
    paper_tables = [
        tables.scores_table(groups, settings.look.ylabel or metric),
        tables.comparisons_table(groups),
    ]
    if across and across.methods:
        drawn[out / "across_tasks.png"] = figures.across_tasks_figure(across, groups)
        paper_tables.append(tables.across_tasks_table(across))
    endings = [f".{name}" for name in dict.fromkeys(["png", *settings.formats])]
    search_files = [out / f"search{n + 1 if n else ''}.png" for n in range(len(found.searches))]
    if groups or found.searches:
        _require_ours(
            page, table, [x.with_suffix(ending) for x in (*drawn, *search_files) for ending in endings]
        )
    sections = _searches(found, search_files, endings) if found.searches else {}
    causes = "; ".join(f"{folder}: {cause}" for folder, cause in list(found.problems.items())[:3])
    require(groups or sections, f"no finished run to report: {causes}")

    parts = [tables.markdown(groups, across, found.problems, metric)] if groups else []
    text = "\n".join([*parts, *sections.values()])
    write_text(page, (_TITLE + _describe_curves(settings) if groups else _TITLE_WITHOUT_RUNS) + text)
    written = [page]
    if groups:
        write_text(table, latex.latex(paper_tables))
        written.append(table)
    for picture, figure in drawn.items():
        for ending in endings:
            figures.save(figure, picture.with_suffix(ending))
    return text, written + [x.with_suffix(ending) for x in (*drawn, *sections) for ending in endings]
