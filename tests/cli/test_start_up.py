"""What the command line does before, and while, it imports Lightning."""

import subprocess
import sys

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


def test_scipys_signal_module_is_left_out_of_the_imports_and_works_afterwards():
    program = """
import sys
from rollforge.common.imports import import_lightning
import_lightning()
assert "torchmetrics" in sys.modules
assert not [name for name in sys.modules if name.startswith("scipy.signal")]
import scipy.signal
assert scipy.signal.convolve([1, 2], [1, 1]).tolist() == [1, 3, 2]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_library_that_does_use_scipys_signal_module_while_it_loads_gets_the_real_one(tmp_path):
    (tmp_path / "lightning.py").write_text("from scipy.signal import convolve\n")
    program = """
from rollforge.common.imports import import_lightning
import_lightning()
import lightning, scipy.signal
assert lightning.convolve is scipy.signal.convolve
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
