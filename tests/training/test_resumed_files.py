import pytest
import torch
from running import TINY, config, fit, last, load, metrics

from rollforge.common.errors import RollforgeError
from rollforge.common.io import stored_file
from rollforge.common.io.metrics_file import read_metrics
from rollforge.training.plugins.loggers import MetricsCSV
from rollforge.training.run import Run


def test_a_damaged_file_is_refused_before_a_resume_changes_anything(tmp_path, refusal):
    def refused(flags=""):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        message = refusal("fit --run.total_steps 128 --ckpt_path", checkpoint, flags)
        assert {path: path.read_bytes() for path in before} == before
        return message

    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    checkpoint, shard = last(tmp_path / "a"), tmp_path / "a/checkpoints/replay-64-rank1.pt"
    torch.save(load(checkpoint) | {"replay_shards": ["missing.pt", shard.name]}, checkpoint)
    stored_file.save({"replay": {}}, shard)
    shard.write_bytes(shard.read_bytes()[:-100])
    assert "rank1.pt is damaged" in refused("--trainer.devices 2")

    shard.unlink()
    (tmp_path / "a/metrics.csv").write_text("env_steps,a\n0,good\n64,1\n")
    assert "metrics.csv, line 2" in refused()
    assert "metrics.csv, line 2" in refused("--run.dir b")


def test_a_resume_keeps_every_row_that_a_spreadsheet_saved(tmp_path):
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    path, before = tmp_path / "a/metrics.csv", metrics(tmp_path / "a")
    path.write_text(path.read_text().replace(",", ";").replace(".", ",").rstrip(), encoding="utf-16")
    fit(None, "--run.total_steps 128 --ckpt_path", last(tmp_path / "a"))
    *kept, newest = metrics(tmp_path / "a")
    assert (kept, newest["env_steps"]) == (before, 128)


def test_a_resume_that_another_overtakes_while_it_starts_loses_none_of_that_ones_rows(tmp_path):
    fit(tmp_path, TINY["ppo"], "--run.total_steps 64 --run.log_every 64 --run.eval_episodes 0")
    slow = Run(config("--run.total_steps 256 --ckpt_path", last(tmp_path)))
    fit(None, "--run.total_steps 192 --ckpt_path", last(tmp_path))
    with pytest.raises(RollforgeError, match="another run went on"):
        slow.train()
    assert [row["env_steps"] for row in metrics(tmp_path)] == [64, 128, 192]


def test_metrics_of_any_name_keep_a_column_each_across_resumes(tmp_path):
    names = ["a", "a ", "b\t", "c\r\nd", 'e,";', "=f", "'g", "h\0", "i\ud800", "j\xa0", "温度"]
    row = {name: float(index) for index, name in enumerate(names)}
    for step in range(3):
        MetricsCSV(tmp_path, step - 1).log_metrics({"env_steps": step, **row})
    rows = read_metrics(tmp_path / "metrics.csv")
    assert [each.pop("env_steps") for each in rows] == [0, 1, 2]
    assert rows[0] == rows[2] and sorted(rows[0].values()) == [*row.values()]
    assert (rows[0]["a"], rows[0]["b"]) == (0, 2)


def test_columns_that_differ_only_by_a_space_and_never_meet_are_one(tmp_path):
    (tmp_path / "metrics.csv").write_text("env_steps,a,a \n0,1,\n1,,2\n")
    assert [row["a"] for row in read_metrics(tmp_path / "metrics.csv")] == [1, 2]
