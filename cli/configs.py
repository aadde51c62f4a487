"""The `configs` command: list the presets."""

from collections.abc import Sequence

from rollforge.cli.flags import CommandParser
from rollforge.common.io.config_files import presets


def configs(arguments: Sequence[str]) -> None:
    CommandParser("configs", description="Lists the names that --config takes.").parse_args(arguments)
    width = max(map(len, presets()))
    for name, path in presets().items():
        print(f"{name:<{width}}  {path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
