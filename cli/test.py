"""The `test` command: score a checkpoint's deterministic policy."""

from collections.abc import Sequence

from rollforge.cli.settings import SettingsParser, config_for
from rollforge.training.scoring import score_policy


def test(arguments: Sequence[str]) -> None:
    shown = [
        "--ckpt_path",
        "--run.eval_episodes",
        "--seed_everything",
        "--data.env_kwargs",
        "--run.dir",
        "--run.trust",
    ]
    _, settings = SettingsParser("test", "--ckpt_path FILE [settings]", shown).parse(arguments)
    score_policy(config_for("test", settings))
