"""The `sweep` command: one `fit` for each seed and combination of settings."""

from collections.abc import Sequence

from rollforge.cli.flags import whole_number
from rollforge.cli.many_runs import ManyRunsParser
from rollforge.training.experiments.sweep import Sweep, combinations


def sweep(arguments: Sequence[str]) -> int:
    parser = ManyRunsParser("sweep")
    parser.add_argument("--seeds", type=whole_number, nargs="+", default=[1, 2, 3], help="one run for each")
    parser.add_argument(
        "--grid", nargs="+", action="extend", default=[], metavar="KEY=A,B", help="settings to combine"
    )
    options, settings, folder, launcher = parser.request(arguments)
    groups = {name: [*settings, *own] for name, own in combinations(options.grid).items()}
    return Sweep(groups, options.seeds, folder, launcher).complete()
