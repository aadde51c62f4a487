"""Kills runs at random moments, and checks that nothing is lost: `python benchmarks/faults.py` (Linux).

Every algorithm of the conformance suite takes its turn. A run is killed and started again with the
same command until it finishes. It must then equal one that was left alone, in all that it has
learned and in every logged metric. Each run's first kill is a SIGKILL in the middle of a save.
"""

import argparse
import collections
import importlib
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from rollforge.cli.main import run

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
running = importlib.import_module("running")
importlib.import_module("torchrl.data")  # so that the forked runs spend no time on imports

FLAGS = "--run.total_steps 400 --run.checkpoint_every 1 --run.eval_every 200 --run.log_every 20"
PROBE = "--trainer.callbacks+ probes.Signal"


def _train(arguments: list[str], in_save: int) -> None:
    os.environ["TEST_KILL_IN_SAVE"] = str(in_save)
    sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    sys.exit(run(arguments))


def attempt(name: str, folder: Path, number: int = 0, after: float | None = None, in_save: int = 0) -> bool:
    """Run in a new process, and return whether it finished before a signal.

    That comes `after` some seconds or, as SIGKILL, halfway through the save numbered `in_save`.
    """
    arguments = running.words("fit", running.TINY[name], FLAGS, PROBE, "--run.resume auto --run.dir", folder)
    process = multiprocessing.get_context("fork").Process(target=_train, args=(arguments, in_save))
    process.start()
    process.join(after)
    if process.exitcode is None and process.pid:
        os.kill(process.pid, number)
        process.join()
    if process.exitcode not in (0, -number, 128 + number):
        sys.exit(f"{name} failed with status {process.exitcode} in {folder}")
    return process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(1)
    generator, kills = random.Random(options.seed), collections.Counter[str]()
    work, seconds, torn = Path(tempfile.mkdtemp(prefix="rollforge-faults-")), {}, 0
    for turn, name in enumerate(itertools.cycle(running.TINY)):
        if kills.total() >= options.kills and turn >= len(running.TINY):
            break
        whole, cut = work / name, work / f"{name}-{turn}"
        if name not in seconds:
            started = time.perf_counter()
            attempt(name, whole)
            seconds[name] = time.perf_counter() - started
        for tries in itertools.count(1):
            number = generator.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
            if tries == 1:
                number = signal.SIGKILL
                if attempt(name, cut, number, in_save=generator.randint(1, 5)):
                    sys.exit(f"{name} was not killed in a save")
            elif attempt(name, cut, number, generator.uniform(0, seconds[name] * max(0.6, tries / 10))):
                break
            kills[number.name] += 1
            torn += any(cut.rglob("*.partial"))
            cut = cut.rename(work / f"{name}-{turn}-{tries}") if cut.exists() else cut
        running.assert_identical(running.learned(cut), running.learned(whole))
        results = [
            (running.metrics(each), running.summary(each)["best_eval_return"]) for each in (cut, whole)
        ]
        if results[0] != results[1]:
            sys.exit(f"the metrics of {cut} differ from those of {whole}")
        print(f"{name}: identical after {tries - 1} kills and moves", flush=True)
    print(
        f"{kills.total()} kills {dict(kills)}. A half-written file lay there after {torn}.",
        "Nothing was lost.",
    )
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
