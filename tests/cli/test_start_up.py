"""What the command line does before it imports Lightning."""

import pytest
from running import launch


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--config ppo/hoper", "did you mean ppo/hopper?"), ("--config=twice.yaml", "line 2: the key 'run'")],
)
def test_an_unreadable_config_is_refused_before_torch_is_imported(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.yaml").write_text("run: {}\nrun: {}\n")
    result = launch("fit", flags, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 1
    assert message in result.stderr
    assert "yaml" in imported
    assert "torch" not in imported
