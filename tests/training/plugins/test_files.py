import errno

import pytest
import torch

from rollforge.common.errors import RollforgeError
from rollforge.common.io import stored_file
from rollforge.common.io.metrics_file import read_metrics
from rollforge.training.plugins.loggers import MetricsCSV


def test_a_failed_save_keeps_the_previous_checkpoint_whole(tmp_path, monkeypatch):
    path = tmp_path / "last.ckpt"
    stored_file.save({"x": torch.ones(3)}, path)

    def fill_the_disk(stored, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(RollforgeError, match="No space left"):
        stored_file.save({"x": torch.zeros(3)}, path)
    assert stored_file.load(path)["x"].tolist() == [1, 1, 1]
    assert list(tmp_path.iterdir()) == [path]


def test_metrics_gain_columns_and_rewind_past_a_torn_line(tmp_path):
    path, logger = tmp_path / "metrics.csv", MetricsCSV(tmp_path)
    for row in ({"env_steps": 1, "a": 0.1}, {"b": 2}, {"env_steps": 2}, {"env_steps": 3, "a": 3}):
        logger.log_metrics(row)
    path.write_text(path.read_text() + "4,1e")
    MetricsCSV(tmp_path, resumed_at=2).log_metrics({"env_steps": 3, "a": 5})
    assert path.read_text() == "env_steps,a,b\n1,0.1,\n2,,2.0\n3,5.0,\n"


def test_a_metrics_name_stays_text_in_a_spreadsheet(tmp_path):
    MetricsCSV(tmp_path).log_metrics({"env_steps": 1, "=SUM(A1,B1)": 2})
    assert (tmp_path / "metrics.csv").read_text().startswith('env_steps,"\'=SUM(A1,B1)"')
    assert read_metrics(tmp_path / "metrics.csv") == [{"env_steps": 1, "=SUM(A1,B1)": 2}]


def test_a_state_that_could_not_be_loaded_is_refused_when_it_is_saved(tmp_path):
    with pytest.raises(RollforgeError, match="numpy"):
        stored_file.save({"mean": torch.ones(3).numpy()}, tmp_path / "last.ckpt")
    assert not list(tmp_path.iterdir())


def test_metrics_that_were_saved_again_keep_every_row_on_a_resume_and_during_a_run(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("env_steps;a;notes\r\n1;0,5;'=start\r\n2;1,5;")
    logger = MetricsCSV(tmp_path, resumed_at=2)
    logger.log_metrics({"env_steps": 3, "a": 2.5})
    path.write_text(path.read_text().replace(",", ";").rstrip())
    logger.log_metrics({"env_steps": 4, "a": 3.5})
    assert path.read_text() == "env_steps,a,notes\n1,0.5,'=start\n2,1.5,\n3,2.5,\n4,3.5,\n"
