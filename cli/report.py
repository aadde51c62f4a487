"""The `report` command: a table and learning curves from run folders."""

from collections.abc import Sequence

from rollforge.cli.flags import CommandParser, user_path
from rollforge.results.report import write_report


def report(arguments: Sequence[str]) -> None:
    parser = CommandParser("report", description="Groups runs by what differs between their configs.")
    parser.add_argument(
        "runs", type=user_path, nargs="+", help="folders of runs or searches, or folders that hold them"
    )
    parser.add_argument("--metric", default="eval_return", help="a column of metrics.csv")
    parser.add_argument(
        "--out", type=user_path, default="runs/report", help="gets report.md and its pictures"
    )
    options = parser.parse_args(arguments)
    text, files = write_report(options.runs, options.metric, options.out)
    print(f"{text}\nWrote {' and '.join(map(str, files))}.")
