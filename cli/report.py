"""The `report` command: tables and figures from run folders."""

from collections.abc import Sequence

from rollforge.cli.flags import CommandParser, count, user_path
from rollforge.results.figures import Look, XAxis
from rollforge.results.report import ReportSettings, write_report


def _parser() -> CommandParser:
    parser = CommandParser("report", description="Groups runs by what differs between their configs.")
    parser.add_argument(
        "runs", type=user_path, nargs="+", help="folders of runs or searches, or folders that hold them"
    )
    parser.add_argument(
        "--out", type=user_path, default="runs/report", help="gets report.md, table.tex and the figures"
    )
    parser.add_argument("--metric", help="a column of metrics.csv (default: eval_return, or a search's own)")
    parser.add_argument(
        "--format", nargs="+", choices=("png", "pdf", "svg"), default=[], help="of the figures, besides PNG"
    )
    parser.add_argument(
        "--labels",
        nargs="+",
        default=[],
        metavar="LABEL",
        help="a name for each folder. Folders that share one are one method across tasks",
    )
    parser.add_argument(
        "--order",
        nargs="+",
        default=[],
        metavar="LABEL",
        help="the groups to show first, the baseline leading",
    )
    parser.add_argument(
        "--smooth", type=count, default=1, metavar="N", help="average each curve over N points, an odd number"
    )
    parser.add_argument("--x", type=XAxis, default="env_steps", help="the curves' axis")
    parser.add_argument("--ylabel", default="", help="the metric's name in the curves and in table.tex")
    parser.add_argument("--titles", nargs="+", default=[], metavar="TITLE", help="one for each env's panel")
    parser.add_argument(
        "--size", type=float, nargs=2, default=[], metavar="INCHES", help="the curves' width and height"
    )
    parser.add_argument(
        "--normalize",
        nargs="+",
        default=[],
        metavar="ENV=LOW:HIGH",
        help="the scores that count as 0 and 1 across tasks (default: each env's lowest and highest)",
    )
    return parser


def report(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    settings = ReportSettings(
        out=options.out,
        metric=options.metric,
        formats=options.format,
        labels=options.labels,
        order=options.order,
        smooth=options.smooth,
        x=options.x,
        normalize=options.normalize,
        look=Look(options.ylabel, options.titles, options.size),
    )
    text, files = write_report(options.runs, settings)
    print(f"{text}\nWrote {', '.join(map(str, files))}.")
