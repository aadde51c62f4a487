"""`~` and environment variables in paths, which no shell has expanded."""

import pytest
from running import TINY, config, fit


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SCRATCH", raising=False)
    return tmp_path / "home"


@pytest.mark.parametrize("start", ["$HOME", "${HOME}", "~"])
def test_a_run_and_its_logger_write_to_the_home_folder(tmp_path, home, start):
    logger = f"{{class_path: lightning.pytorch.loggers.CSVLogger, init_args: {{save_dir: '{start}/logs'}}}}"
    (tmp_path / "mine.yaml").write_text(f"run:\n  dir: {start}/run\ntrainer:\n  logger: {logger}")
    fit(None, TINY["ppo"], "--config mine.yaml --run.total_steps 64 --run.eval_episodes 0")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "mine.yaml"]
    assert sorted(path.name for path in home.iterdir()) == ["logs", "run"]


def test_variables_are_expanded_in_paths_and_in_no_other_text(home):
    given = {"model": "$HOME/robot.xml", "data_file": "~/days.csv", "pair": "$SCRATCH/USD", "note": "$HOME"}
    parsed = config("--config ppo/cartpole --run.init_from $HOME/a.ckpt --data.env_kwargs", given)
    expanded = {"model": f"{home}/robot.xml", "data_file": f"{home}/days.csv"}
    assert parsed.resolved["data"]["init_args"]["env_kwargs"] == given | expanded
    assert parsed.run.init_from == f"{home}/a.ckpt"


@pytest.mark.parametrize(
    "line", ["fit --config ppo/cartpole --run.dir", "test --ckpt_path", "fit --config", "report a --out"]
)
def test_a_variable_that_is_not_set_is_refused(refusal, line):
    assert "uses $SCRATCH, which is not set" in refusal(line, "$SCRATCH/a")
