"""The `test` command: score a checkpoint's deterministic policy."""

from collections.abc import Sequence

from rollforge.cli.settings import config_from
from rollforge.training.scoring import score_policy


def test(arguments: Sequence[str]) -> None:
    score_policy(config_from(arguments, "test"))
