"""Configs and flags, all the way through the argument parser."""

from pathlib import Path

import pytest

from rollforge.cli.settings import config_from
from rollforge.common.io import yaml_text
from rollforge.common.io.config_files import plain_number, read_config

KWARGS = (
    "{train: [001, 010], hour: 010, g: 10.0, n: 1e3, start: 10:30, "
    "level: '007', version: '1.10', mode: 'off', label: 'a: b', pattern: '{epoch}', drive: 'C:'}"
)
MEANT = {"train": ["001", "010"], "hour": 10, "g": 10.0, "n": 1000, "start": "10:30", "level": "007"}
MEANT |= {"version": "1.10", "mode": "off", "label": "a: b", "pattern": "{epoch}", "drive": "C:"}
FLAGS = {
    "seed_everything": "010",
    "run.dir": "2026_01_05",
    "run.total_steps": "50000.0",
    "run.save_replay": "no",
    "trainer.max_time": "10:00:00:00",
    "model.hidden_sizes": "[064, 32.0, 1e1]",
    "model.gamma": "1.0",
    "data.env_kwargs": KWARGS,
}
FILE = f"""# café
seed_everything: 010
run: {{dir: 2026_01_05, total_steps: 50000.0, save_replay: no}}
trainer:
  max_time: 10:00:00:00
model:
  init_args: {{hidden_sizes: [064, 32.0, 1e1], gamma: 1.0}}
data:
  init_args:
    env_kwargs: {KWARGS}
"""


def parsed(*arguments):
    return config_from(["--config", "ppo/cartpole", *arguments])


@pytest.mark.parametrize(
    "arguments", [["--config", "mine.yaml"], [f"--{name}={word}" for name, word in FLAGS.items()]]
)
def test_settings_mean_what_was_typed_and_keep_it_once_stored(tmp_path, arguments):
    (tmp_path / "mine.yaml").write_bytes(FILE.encode("cp1252"))
    cli = parsed(*arguments)
    config = cli.resolved
    assert (config["seed_everything"], config["trainer"]["max_time"]) == (10, "10:00:00:00")
    assert (cli.run.dir, repr(cli.run.total_steps), cli.run.save_replay) == ("2026_01_05", "50000", False)
    assert (
        repr([config["model"]["init_args"][name] for name in ("hidden_sizes", "gamma")])
        == "[[64, 32, 10], 1.0]"
    )
    assert repr(cli.build().data.env_kwargs) == repr(config["data"]["init_args"]["env_kwargs"]) == repr(MEANT)
    (tmp_path / "config.yaml").write_text(yaml_text.dump(config))
    assert parsed("--config", "config.yaml").resolved == config


def test_json_that_an_env_takes_as_text_stays_text(tmp_path):
    (tmp_path / "mine.yaml").write_text("data: {init_args: {env_kwargs: {layout: '[1]'}}}")
    assert parsed("--config", "mine.yaml").build().data.env_kwargs == {"layout": "[1]"}


def test_the_floats_of_someone_elses_class_stay_floats(tmp_path):
    (tmp_path / "mine.yaml").write_text("model: {class_path: mine.Model, init_args: {share: 1.0}}")
    assert repr(read_config("mine.yaml")["model"]["init_args"]) == "{'share': 1.0}"


@pytest.mark.parametrize("typed", ["20260105", "1.10", "1e5", "no"])
def test_a_path_is_text(tmp_path, typed):
    (tmp_path / "mine.yaml").write_text(f"run:\n  dir: {typed}\n  init_from: null")
    assert read_config("mine.yaml") == {"run": {"dir": typed, "init_from": None}}


def test_a_section_with_every_key_commented_out_changes_nothing(tmp_path):
    (tmp_path / "some.yaml").write_text("trainer:\n  # devices: 2\nrun:\ndata:\nmodel:\n  init_args:\n")
    (tmp_path / "all.yaml").write_text("# run:\n#   threads: 2\n")
    assert parsed("--config", "some.yaml", "--config", "all.yaml").resolved == parsed().resolved


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("{a: " + "[" * 400 + "]" * 400 + "}", "over 50 levels"),
        ("{a: &a [*a]}", "aliases"),
        ("{a: 1, a: 2}", "given twice"),
    ],
    ids=["deep", "loop", "repeated"],
)
def test_a_flag_has_the_limits_of_a_file(refusal, word, message):
    assert message in refusal("fit --config ppo/cartpole --data.env_kwargs", Path(word))


def test_a_count():
    assert [plain_number(x) for x in ("1e3", "1_000", "1000.0", "1.5", "x")] == ["1000"] * 3 + ["1.5", "x"]
