"""The `fit` command: train, or resume."""

from collections.abc import Sequence

from rollforge.cli.settings import config_from
from rollforge.training.run import Run


def fit(arguments: Sequence[str]) -> None:
    Run(config_from(arguments)).complete()
