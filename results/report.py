"""A report's folder: `report.md` and its pictures."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.common.errors import RollforgeError, require
from rollforge.common.extras import require_extra
from rollforge.common.io.files import write_text
from rollforge.results import curves, tables
from rollforge.results.groups import group_runs
from rollforge.results.runs import Found, find_results

_TITLE = "# Report\n\n![Learning curves](curves.png)\n\n"
_TITLE_WITHOUT_RUNS = "# Report of a search\n\nNo run on a fresh seed has finished.\n\n"


def _require_ours(page: Path, pictures: list[Path]) -> None:
    """Only a page of ours is overwritten, and only pictures that lie beside one."""
    earlier = page.read_text(errors="replace") if page.is_file() else ""
    require(
        not page.is_file() or earlier.startswith((_TITLE, _TITLE_WITHOUT_RUNS)),
        f"{page.parent} has a report.md that is not from this command: choose another --out",
    )
    for picture in pictures:
        require(
            earlier or not picture.exists(),
            f"{page.parent} has a {picture.name} that is not from this command: choose another --out",
        )


def _searches(found: Found, pictures: list[Path]) -> dict[Path, str]:
    """Draw each search that can be read, and return its text by its picture."""
    require_extra("search", "optuna", "the report of a search")
    from rollforge.results.search_report import report_search
    from rollforge.results.study import Trials

    sections = {}
    for folder, picture in zip(found.searches, pictures, strict=True):
        try:
            sections[picture] = report_search(folder, Trials.read(folder), picture)
        except RollforgeError as error:
            found.problems[folder] = str(error)
    return sections


def write_report(paths: Sequence[Path], metric: str, out: Path) -> tuple[str, list[Path]]:
    """Report on the runs and searches at or under `paths`. Return the text, and the files written."""
    found, page = find_results(paths, metric), out / "report.md"
    curve_files = [out / "curves.png"] * bool(found.runs)
    search_files = [out / f"search{n + 1 if n else ''}.png" for n in range(len(found.searches))]
    if found.runs or found.searches:
        _require_ours(page, curve_files + search_files)
    sections = _searches(found, search_files) if found.searches else {}
    causes = "; ".join(f"{folder}: {cause}" for folder, cause in list(found.problems.items())[:3])
    require(found.runs or sections, f"no finished run to report: {causes}")

    groups = group_runs(found.runs)
    text = "\n".join(
        [*([tables.markdown(groups, found.problems, metric)] if groups else []), *sections.values()]
    )
    write_text(page, (_TITLE if groups else _TITLE_WITHOUT_RUNS) + text)
    if groups:
        curves.plot(curve_files[0], groups, metric)
    return text, [page, *curve_files, *sections]
