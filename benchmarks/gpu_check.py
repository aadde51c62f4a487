"""The GPU check: `make gpu-check`. It times captured against eager steps, runs tests, and tries MuJoCo Warp.

The report is written again after each timing and part, so a run that is cut short keeps what it has found.
"""

import argparse
import functools
import json
import multiprocessing
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
from lightning.pytorch import Callback, Trainer

import rollforge
import rollforge.training.api  # once, for all of the processes
from rollforge.modules.core.algorithm import algorithm_of

ROOT = Path(__file__).resolve().parents[1]
TIMED_SECONDS = 3.0
WARM_UP_ITERATIONS = 2
SECONDS_TO_STOP = 15
PARTS = ["speed", "tests", "warp"]

LARGE_R2D2 = {"model.lstm_size": 512, "model.hidden_sizes": [512], "model.batch_size": 64}
WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {
    "PPO": ("bench/ppo", {}),
    "SAC": ("bench/sac", {}),
    "XQC": ("xqc/half_cheetah_gpu", {"data.warmup_steps": 500}),
    "MBSAC": (
        "mbsac/hopper_di_engine",
        {"data.warmup_steps": 500, "trainer.callbacks.fit_every": 10**9, "trainer.callbacks.max_epochs": 1}
        | {"trainer.callbacks.horizons": [3, 3]},
    ),
    "DDPG": ("her/reach", {"model.hidden_sizes": [256, 256, 256], "model.batch_size": 256}),
    "R2D2": ("r2d2/cartpole", LARGE_R2D2),
    "NGU": ("ngu/corridor", LARGE_R2D2),
    "PointNet": ("pointnet/shapes", {"model.num_points": 128, "model.feature_size": 512}),
}
TINY_REPLAY = {"data.warmup_steps": 10, "model.hidden_sizes": [8], "model.batch_size": 4}
TINY: dict[str, dict[str, Any]] = {
    "PPO": {"data.chunk_steps": 8, "model.epochs": 1},
    "SAC": TINY_REPLAY,
    "XQC": TINY_REPLAY,
    "MBSAC": TINY_REPLAY | {"trainer.callbacks.hidden_sizes": [8]},
    "DDPG": TINY_REPLAY | {"model.updates_per_chunk": 2},
    "R2D2": TINY_REPLAY | {"model.lstm_size": 8},
    "NGU": TINY_REPLAY | {"model.lstm_size": 8, "data.chunk_steps": 10},
    "PointNet": {
        "data.chunk_steps": 4,
        "model.batch_size": 8,
        "model.num_points": 8,
        "model.feature_size": 8,
    },
}
TINY_TESTS = "[ppo]"
ON_WARP = {"data.env_kwargs.backend": "warp", "data.num_envs": 4096, "model.batch_size": 24_576}
WARP_WORKLOADS = {"Warp": ON_WARP, "Warp, not deterministic": ON_WARP | {"trainer.deterministic": False}}
WORKLOADS |= {name: ("ppo/quadruped", settings) for name, settings in WARP_WORKLOADS.items()}
TINY |= {name: {"data.num_envs": 2, "model.batch_size": 16} for name in WARP_WORKLOADS}


class Stopwatch(Callback):
    """Times whole iterations, acting included, once a few of them have made updates. Then it ends the run."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._warm, self._updates = seconds, 0, 0
        self._start: tuple[float, int] | None = None
        self.result: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, *_: Any) -> None:
        updater = algorithm_of(trainer).updater
        drain = updater.drain

        def counted() -> tuple[dict[str, float], int]:
            metrics, count = drain()  # it reads the device, so the clock sees finished work
            self._warm, self._updates = self._warm + bool(count), self._updates + count
            return metrics, count

        updater.drain = counted  # type: ignore[method-assign]

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        algorithm, now = algorithm_of(trainer), time.perf_counter()
        if self._start is None:
            if self._warm >= WARM_UP_ITERATIONS:
                self._start, self._updates = (now, algorithm.data.env_steps), 0
        elif now - self._start[0] >= self._seconds and self._updates:
            seconds, steps = now - self._start[0], algorithm.data.env_steps - self._start[1]
            self.result = {
                "env_steps_per_second": steps / seconds,
                "updates": self._updates,
                "seconds": seconds,
            }
            self.result["was_captured"] = algorithm.updater.compiled
            trainer.should_stop = True


def time_workload(name: str, device: str, tiny: bool) -> dict[str, Any]:
    preset, settings = WORKLOADS[name]
    results: dict[str, Any] = {"preset": preset, "settings": settings | (TINY[name] if tiny else {})}
    for arm in ("eager", "captured"):
        watch = Stopwatch(0.05 if tiny else TIMED_SECONDS)
        with tempfile.TemporaryDirectory() as folder:
            run = {"dir": folder, "total_steps": 10**9, "eval_every": None, "eval_episodes": 0, "threads": 1}
            run |= {"checkpoint_every": None, "save_replay": False, "stop_return": None}
            own = {"model.compile": arm == "captured", "trainer.accelerator": device, "trainer.logger": False}
            own |= {"trainer.enable_progress_bar": False}
            overrides = results["settings"] | own | {f"run.{key}": value for key, value in run.items()}
            rollforge.fit(preset, overrides | {"trainer.callbacks+": [watch]})
        results[arm] = watch.result
    if device == "cuda" and not results["captured"]["was_captured"]:
        results["error"] = "the update could not be captured"
    rates = [results[arm]["env_steps_per_second"] for arm in ("captured", "eager")]
    return results | {"speed_up": rates[0] / rates[1]}


def describe(device: str) -> dict[str, Any]:
    name = torch.cuda.get_device_name() if device == "cuda" else platform.machine()
    return {"device": name, "torch": str(torch.__version__)}


def in_a_process(function: Callable[[], dict[str, Any]], deadline: float) -> dict[str, Any]:
    """Return a result or an `error`. Only such processes use CUDA, so one that fails spoils no other."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        try:
            sender.send(function())
        except Exception:
            sender.send({"error": traceback.format_exc()})

    process = context.Process(target=work)
    process.start()
    sender.close()
    try:
        has_answered = receiver.poll(max(0.0, deadline - time.monotonic()))
        return dict(receiver.recv()) if has_answered else {"error": "the part's time was up"}
    except EOFError:
        return {"error": "its process died"}
    finally:
        process.kill()
        process.join()


def run_tests(device: str, options: list[str], deadline: float) -> dict[str, str]:
    """Return each test's outcome, with the reason if it failed."""
    seconds = max(1.0, deadline - time.monotonic() - SECONDS_TO_STOP)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "tests.xml")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *options]
        command += [f"--junit-xml={report}", f"--basetemp={folder}/runs"]
        limited = ["timeout", "--signal=INT", f"--kill-after={SECONDS_TO_STOP}", f"{seconds:.0f}", *command]
        status = subprocess.run(limited, cwd=ROOT, env=os.environ | {"ROLLFORGE_CHECK_DEVICE": device})
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = {
        case.get("name", ""): "; ".join(f"{each.tag}: {each.get('message')}" for each in case) or "passed"
        for case in cases
    }
    return outcomes | ({options[0]: f"exit status {status.returncode}"} if status.returncode else {})


def tests_of(part: str, tiny: bool) -> list[str]:
    """Return pytest's arguments for the part `tests` or `warp`."""
    if part == "warp":
        return ["tests/envs/mujoco/test_warp.py", "-m", "slow", "-k", "quadruped" if tiny else "not pretend"]
    workers = min(12, len(os.sched_getaffinity(0)))
    return ["tests/test_gpu.py", *(["-k", TINY_TESTS] if tiny else ["-n", str(workers)])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that this script works")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["speed", "tests"])
    parser.add_argument("--limit", type=float, default=540, help="seconds for each part (default: 540)")
    options = parser.parse_args()
    report = in_a_process(functools.partial(describe, options.device), time.monotonic() + options.limit)
    if "error" in report:
        sys.exit(f"error: PyTorch cannot use a CUDA device: {report['error'].splitlines()[-1]}")
    report |= {"tiny": options.tiny, "seconds": {}, "speed": {}, "tests": {}}

    def save() -> None:
        options.out.write_text(json.dumps(report, indent=2) + "\n")

    for part in (each for each in PARTS if each in options.parts):
        start = time.monotonic()
        deadline = start + options.limit
        for name in (x for x in WORKLOADS if part == ("warp" if x in WARP_WORKLOADS else "speed")):
            timing = functools.partial(time_workload, name, options.device, options.tiny)
            report["speed"][name] = in_a_process(timing, deadline)
            save()
        if part != "speed":
            report["tests"] |= run_tests(options.device, tests_of(part, options.tiny), deadline)
        report["seconds"][part] = round(time.monotonic() - start)
        save()
    print(f"Wrote {options.out}.")
    failed = [name for name, speed in report["speed"].items() if "error" in speed]
    failed += [name for name, outcome in report["tests"].items() if outcome != "passed"]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
