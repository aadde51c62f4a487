import gc
import os
import sys

import pytest
import torch
from hypothesis import settings
from running import words

from rollforge.cli.main import run
from rollforge.common.lightning_internals import set_logging_rank
from rollforge.common.process import keep_freed_memory

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """What `main` does for a command: spare the collector the libraries' objects, and reuse memory."""
    gc.freeze()
    keep_freed_memory()


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "PL_GLOBAL_SEED", "0")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("rollforge.common.launch._is_first", None)
    set_logging_rank(0)
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def command(capsys):
    """Run a command line that must succeed, and return what it printed."""

    def succeed(*parts):
        capsys.readouterr()
        status, output = run(words(*parts)), capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return succeed


@pytest.fixture
def refusal(capsys, tmp_path):
    """Run a command line that must fail briefly and write nothing, and return its message."""

    def fail(*parts, writes=False):
        capsys.readouterr()
        before = sorted(tmp_path.rglob("*"))
        status, message = run(words(*parts)), capsys.readouterr().err
        assert status == 1
        assert len(message.splitlines()) == 1, message
        assert writes or sorted(tmp_path.rglob("*")) == before
        return message

    return fail
