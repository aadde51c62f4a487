"""Start-up beside importing torch and Lightning: `python benchmarks/start_up.py`, on a quiet machine.

Each time runs from the start of a fresh process to the line that shows the event, so none includes the
interpreter's exit. A first round fills the caches, and is not counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import spread

ANNOUNCER = """
import os
from rollforge.modules.compile.step import Updater

def announce(updater, call=Updater.__call__, **tensors):
    call(updater, **tensors)
    print("\\nupdated", flush=True)
    os._exit(0)

Updater.__call__ = announce
"""
"""A module that ends a run at its first update. An env's id can name it, and so have it imported."""

FIT = [str(Path(__file__).resolve().parents[1] / "train.py"), "fit"]
WATCHED = ["--data.env_id", "announcer:Hopper-v5"]
EVENTS = {
    "importing torch and Lightning": (["-c", "import torch, lightning; print('imported')"], "imported"),
    "a missing config": ([*FIT, "--config", "ppo/hoper"], "error:"),
    "an unknown setting": ([*FIT, "--config", "ppo/hopper", "--model.epoch", "3"], "error:"),
    "a value out of range": ([*FIT, "--config", "ppo/hopper", "--model.gamma", "2"], "error:"),
    "PPO's first update": ([*FIT, "--config", "ppo/hopper", *WATCHED], "updated"),
    "SAC's first update": ([*FIT, "--config", "sac/hopper_paper", *WATCHED], "updated"),
}
"""The interpreter's arguments, and the start of the line to wait for."""


def seconds_until(arguments: list[str], line: str) -> float:
    variables = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "announcer.py").write_text(ANNOUNCER)
        command = [sys.executable, *arguments]
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            shown = [time.perf_counter() for each in process.stdout or () if each.startswith(line)]
    if not shown:
        sys.exit(f"{' '.join(command)} never printed {line!r}")
    return shown[0] - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    count = parser.parse_args().rounds
    _, *rounds = [[seconds_until(*event) for event in EVENTS.values()] for _ in range(1 + count)]
    for index, name in enumerate(EVENTS):
        seconds, ratios = [each[index] for each in rounds], [each[index] / each[0] for each in rounds]
        print(f"{name}: {spread(seconds)} s, or {spread(ratios)} times the imports")
