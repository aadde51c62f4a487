"""This checkout's speed beside that of a release: `python benchmarks/releases.py OTHER_TREE`.

Each runs its own presets on one thread, and the two take turns. Times are CPU times, a compiler's included.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from by_turns import HERE, compare, fit_command
from hand_cost import SHORT_PRETRAINING
from speed import spread

import rollforge
from rollforge.modules.compile.step import Compiled

LONG = "--run.total_steps=1e7"
# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def recording(other: Path, rounds: int) -> str:
    """Return how long it takes to record all steps of a run, which is all that a new shape adds."""
    seconds: dict[str, float] = {}
    build = Compiled._build

    def timed(*arguments: Any) -> Any:
        started = time.process_time()
        version = build(*arguments)
        seconds[preset] = seconds.get(preset, 0) + time.process_time() - started
        return version

    for preset, steps in {"ppo/hopper": 2048, "xqc/pendulum": 1200, "ngu/montezuma_cpu": 2400}.items():
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(Compiled, "_build", timed):
            settings = {"run.total_steps": steps, "run.eval_episodes": 1, "run.threads": 1, "run.dir": folder}
            with contextlib.redirect_stdout(io.StringIO()):
                rollforge.fit(preset, overrides=settings)
    return ", ".join(f"{each:.1f} s for {preset}" for preset, each in seconds.items())


def cost_of(command: list[str], has_cache: bool) -> tuple[float, float]:
    """Return a command's CPU seconds and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        empty = dict.fromkeys(["XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"], folder)
        environment = os.environ | ({} if has_cache else empty)
        measured = [sys.executable, "-c", MEASURE, *command, f"--run.dir={folder}/run"]
        seconds, kibibytes = subprocess.check_output(measured, env=environment).split()
    return float(seconds), float(kibibytes) / 1024


def whole(preset: str, flags: str, has_cache: bool, other: Path, rounds: int) -> str:
    commands = [fit_command(tree, preset, flags) for tree in (HERE.parent, other)]
    costs = [[cost_of(command, has_cache) for command in commands] for _ in range(rounds)]
    seconds, memory = (
        " against ".join(spread([each[side][kind] for each in costs], form) for side in (0, 1))
        for kind, form in enumerate([".1f", ".0f"])
    )
    return f"{seconds} s: {spread([b[0] / a[0] for a, b in costs])} times as fast, with {memory} MiB"


def steady(preset: str, steps: int, skipped: int, flags: str, theirs: str, other: Path, rounds: int) -> str:
    commands = [fit_command(HERE.parent, preset, flags), fit_command(other, preset, f"{flags} {theirs}")]
    return compare(commands, steps, skipped, turns=7 * rounds)


ROWS: dict[str, Callable[[Path, int], str]] = {
    "recording": recording,
    "whole:sac/pendulum": partial(whole, "sac/pendulum", "", True),
    "whole:ppo/cartpole": partial(whole, "ppo/cartpole", "", True),
    "first:ppo/hopper": partial(whole, "ppo/hopper", "--run.stop_return=3000", False),  # `make train`
    # The preset is so short that release 0.1 left it eager.
    "ppo/cartpole": partial(steady, "ppo/cartpole", 4096, 1, LONG, "--model.compile=false"),
    "bench/ppo": partial(steady, "bench/ppo", 4096, 5200, LONG, ""),
    "bench/sac": partial(steady, "bench/sac", 80, 320, "", ""),
    "ppo/quadruped": partial(steady, "ppo/quadruped", 6144, 1, "", ""),
    "ngu/montezuma_cpu": partial(steady, "ngu/montezuma_cpu", 400, 2800, "", ""),
    "dex/bars": partial(steady, "dex/bars", 160, 320, SHORT_PRETRAINING, ""),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument(
        "--rounds", type=int, default=3, help="of a whole command. A rate gets 7 turns for each"
    )
    options = parser.parse_args()
    for row in options.rows:
        print(f"{row}: {ROWS[row](options.other, options.rounds)}", flush=True)
