"""What compiling adds to a first `make train`: `python benchmarks/compile_time.py OTHER_TREE`.

Both checkouts take turns on a quiet machine. Each makes a few updates of `ppo/hopper` with empty caches,
and then again with the caches that this leaves.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import spread

FLAGS = "--config ppo/hopper --model.compile true --run.total_steps 8192 --run.eval_episodes 1"


def seconds_of(tree: Path, cache: str) -> float:
    caches = {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor", "TMPDIR": cache}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(tree / "train.py"), "fit", *FLAGS.split(), f"--run.dir={folder}"]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | caches)
        return time.perf_counter() - started


def added_by_compiling(tree: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = seconds_of(tree, cache), seconds_of(tree, cache)
    print(f"{tree}: {cold:.1f} s cold, {warm:.1f} s warm", flush=True)
    return cold - warm


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    trees = Path(__file__).resolve().parents[1], options.other
    rounds = [[added_by_compiling(tree) for tree in trees] for _ in range(options.rounds)]
    ours, theirs = (spread(list(each), ".1f") for each in zip(*rounds, strict=True))
    print(f"Compiling adds {ours} s against {theirs} s: {spread([a / b for a, b in rounds])} times")
