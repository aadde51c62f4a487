"""The `report` command: a table and learning curves from run folders."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import FlagParser
from rollforge.common.errors import require
from rollforge.common.files import write_text
from rollforge.results import curves, tables
from rollforge.results.groups import group_runs
from rollforge.results.runs import find_results

_TITLE = "# Report\n\n![Learning curves](curves.png)\n\n"


def report(arguments: Sequence[str]) -> None:
    parser = FlagParser("report", description="Groups runs by what differs between their configs.")
    parser.add_argument("runs", type=Path, nargs="+", help="run folders, or folders that hold them")
    parser.add_argument(
        "--metric", default="eval_return", help="a column of metrics.csv (default: %(default)s)"
    )
    parser.add_argument(
        "--out", type=Path, default="runs/report", help="gets report.md and curves.png (default: %(default)s)"
    )
    options = parser.parse_intermixed_args(arguments)
    runs, _, problems = find_results([path.expanduser() for path in options.runs], options.metric)
    require(
        runs, "no finished run to report: " + "; ".join(f"{k}: {v}" for k, v in list(problems.items())[:3])
    )
    page, picture = options.out.expanduser() / "report.md", options.out.expanduser() / "curves.png"
    ours = page.read_bytes().startswith(_TITLE.encode()) if page.is_file() else not picture.exists()
    require(
        ours,
        f"{options.out} has a report.md or curves.png that is not from this command: choose another --out",
    )

    groups = group_runs(runs)
    text = tables.markdown(groups, problems, options.metric)
    write_text(page, _TITLE + text)
    curves.plot(picture, groups, options.metric)
    print(f"{text}\nWrote {page} and {picture}.")
