"""The `collect` command: record a checkpoint's episodes as a folder of demonstrations."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import FlagParser, count
from rollforge.cli.settings import config_from
from rollforge.common.errors import require
from rollforge.training.collect import collect_episodes


def collect(arguments: Sequence[str]) -> None:
    parser = FlagParser(
        "collect", usage="%(prog)s --ckpt_path FILE --out DIR [--episodes N] [--noise P] [flags of test]"
    )
    parser.add_argument("--out", type=Path, help="the folder to write, which must be new or empty")
    parser.add_argument("--episodes", type=count, default=10, help="how many to record (default: 10)")
    parser.add_argument(
        "--noise", type=float, default=0.0, help="the probability of a random action (default: 0)"
    )
    own, rest = parser.parse_known_args(arguments)
    require(own.out, "collect needs --out, the folder to write")
    collect_episodes(config_from(rest, "collect"), own.out.expanduser(), own.episodes, own.noise)
