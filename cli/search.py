"""The `search` command: look for the best settings within ranges."""

from collections.abc import Sequence
from typing import Literal

from rollforge.cli.flags import count, whole_number
from rollforge.cli.many_runs import ManyRunsParser
from rollforge.common.errors import require_extra


def _parser() -> ManyRunsParser:
    parser = ManyRunsParser("search")
    parser.add_argument(
        "--space",
        nargs="+",
        action="extend",
        required=True,
        metavar="KEY=RANGE",
        help="a setting with its range: log:1e-5:1e-2, linear:0:1, int:1:20, logint:32:1024, or choices a,b",
    )
    parser.add_argument(
        "--metric",
        metavar="COLUMN",
        help="the column of metrics.csv that scores a trial (default: eval_return)",
    )
    parser.add_argument("--mode", type=Literal["max", "min"], default="max", help="which score is the best")
    parser.add_argument("--trials", type=count, default=20, help="in all, earlier ones included")
    parser.add_argument(
        "--seeds",
        metavar="N",
        type=whole_number,
        nargs="+",
        default=[1, 2],
        help="each trial has a run with each",
    )
    parser.add_argument(
        "--fresh_seeds",
        metavar="N",
        type=whole_number,
        nargs="+",
        default=[1001, 1002, 1003],
        help="they score the best settings and the starting point",
    )
    parser.add_argument("--sampler_seed", metavar="N", type=whole_number, default=0, help="decides the draws")
    parser.add_argument("--prune", type=bool, default=True, help="stop poor trials early")
    parser.add_argument(
        "--worker", action="store_true", help="only run trials, for a search that has been started"
    )
    return parser


def search(arguments: Sequence[str]) -> int:
    options, settings, folder, launcher = _parser().request(arguments)
    require_extra("search", "optuna", "a search")
    from rollforge.training.experiments.search.plan import Plan
    from rollforge.training.experiments.search.search import Search
    from rollforge.training.experiments.search.worker import work

    plan = Plan(
        settings,
        options.space,
        folder,
        options.trials,
        options.seeds,
        options.fresh_seeds,
        options.sampler_seed,
        options.prune,
        options.metric,
        options.mode,
    )
    return work(plan) if options.worker else Search(plan, launcher).complete()
