import torch
from running import TINY, fit, last, load, metrics

from rollforge.common.io import stored_file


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
