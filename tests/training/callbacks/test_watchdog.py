import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from running import ROOT, TINY, last, load, words

IMPATIENT = (
    "from rollforge.training.callbacks import watchdog; watchdog.HANG_SECONDS = 0.5; "
    "from rollforge.cli.main import main; main()"
)


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        ("hang", signal.SIGTERM),
        pytest.param("hang in C", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("hang", signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_signal_ends_a_run_whose_env_hangs_and_leaves_a_whole_checkpoint(tmp_path, kind, number):
    flags = words("fit", TINY["ppo"], "--run.dir a --run.checkpoint_every 64 --run.eval_every null")
    flags += words("--data.env_id awkward_envs:Faulty-v0 --data.env_kwargs", {"kind": kind, "at": 40})
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
    with subprocess.Popen(
        [sys.executable, "-c", IMPATIENT, *flags], env=environment, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            while not Path("hanging").exists() and process.poll() is None:
                time.sleep(0.1)
            process.send_signal(number)
            message = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert "an env still hangs" in message and "awkward_envs.py" in message and "one_env.py" not in message
    assert load(last(tmp_path / "a"))["rollforge"]["env_steps"] == 64
