"""The `export` command: a checkpoint's deterministic policy, as a file that runs without rollforge."""

from collections.abc import Sequence
from pathlib import Path

from rollforge.cli.flags import FlagParser
from rollforge.cli.settings import config_from
from rollforge.training.export import export_policy


def export(arguments: Sequence[str]) -> None:
    parser = FlagParser("export", usage="%(prog)s --ckpt_path FILE --out FILE [flags of test]")
    parser.add_argument("--out", type=Path, required=True, help="a new file that ends in .onnx or .pt2")
    own, rest = parser.parse_known_args(arguments)
    export_policy(config_from([*rest, "--trainer.accelerator", "cpu"], "export"), own.out.expanduser())
