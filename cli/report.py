"""The `report` command: a table and learning curves from run folders."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import FlagParser
from rollforge.results.report import write_report


def report(arguments: Sequence[str]) -> None:
    parser = FlagParser("report", description="Groups runs by what differs between their configs.")
    parser.add_argument(
        "runs", type=Path, nargs="+", help="folders of runs or searches, or folders that hold them"
    )
    parser.add_argument(
        "--metric", default="eval_return", help="a column of metrics.csv (default: %(default)s)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default="runs/report",
        help="gets report.md and its pictures (default: %(default)s)",
    )
    options = parser.parse_intermixed_args(arguments)
    out = options.out.expanduser()
    text, files = write_report([path.expanduser() for path in options.runs], options.metric, out)
    print(f"{text}\nWrote {' and '.join(map(str, files))}.")
