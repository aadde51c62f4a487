"""The `fit` command: train, or resume."""

from collections.abc import Sequence

from rollforge.training import run


def fit(arguments: Sequence[str]) -> None:
    run.fit(arguments)
