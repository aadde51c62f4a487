"""The GPU check: `make gpu-check`. It runs tests, times captured against eager steps, and tries MuJoCo Warp.

The report is written again after each part, so a run that is cut short keeps what it has found.
"""

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch
from lightning.pytorch import Callback, Trainer

import rollforge
from rollforge.modules.core.algorithm import algorithm_of

ROOT = Path(__file__).resolve().parents[1]
TEST_SECONDS, TIMED_SECONDS, WARM_UP_ITERATIONS = 330, 6.0, 2
PARTS = ["tests", "speed", "warp"]

WORKLOADS: dict[str, tuple[str, dict[str, Any]]] = {
    "PPO": ("bench/ppo", {}),
    "SAC": ("bench/sac", {}),
    "MBSAC": (
        "mbsac/hopper_di_engine",
        {"data.warmup_steps": 500, "trainer.callbacks.fit_every": 10**9, "trainer.callbacks.max_epochs": 1}
        | {"trainer.callbacks.horizons": [3, 3]},
    ),
    "R2D2": ("r2d2/cartpole", {"model.lstm_size": 512, "model.hidden_sizes": [512], "model.batch_size": 64}),
    "PointNet": ("pointnet/shapes", {"model.num_points": 128, "model.feature_size": 512}),
}
TINY: dict[str, dict[str, Any]] = {
    "PPO": {"data.chunk_steps": 8, "model.epochs": 1},
    "SAC": {"data.warmup_steps": 10, "model.hidden_sizes": [8]},
    "MBSAC": {"data.warmup_steps": 10, "model.hidden_sizes": [8], "trainer.callbacks.hidden_sizes": [8]},
    "R2D2": {"data.warmup_steps": 10, "model.lstm_size": 8, "model.hidden_sizes": [8], "model.batch_size": 2},
    "PointNet": {
        "data.chunk_steps": 4,
        "model.batch_size": 8,
        "model.num_points": 8,
        "model.feature_size": 8,
    },
}
TINY_TESTS = "[ppo] or ppo/cartpole"
ON_WARP = {"data.env_kwargs.backend": "warp", "data.num_envs": 4096, "model.batch_size": 24_576}
WORKLOADS["Warp"], TINY["Warp"] = ("ppo/quadruped", ON_WARP), {"data.num_envs": 2, "model.batch_size": 16}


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
            run = {"dir": folder, "total_steps": 10**9, "eval_every": None, "eval_episodes": 1, "threads": 1}
            run |= {"checkpoint_every": None, "save_replay": False}
            own = {"model.compile": arm == "captured", "trainer.accelerator": device, "trainer.logger": False}
            overrides = results["settings"] | own | {f"run.{key}": value for key, value in run.items()}
            rollforge.fit(preset, overrides | {"trainer.callbacks+": [watch]})
        results[arm] = watch.result
    rates = [results[arm]["env_steps_per_second"] for arm in ("captured", "eager")]
    return results | {"speed_up": rates[0] / rates[1]}


def run_tests(device: str, options: list[str]) -> dict[str, str]:
    """Return each test's outcome, with the reason if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "tests.xml")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *options]
        command += [f"--junit-xml={report}", f"--basetemp={folder}/runs"]
        limited = ["timeout", "--signal=INT", "--kill-after=20", str(TEST_SECONDS), *command]
        status = subprocess.run(limited, cwd=ROOT, env=os.environ | {"ROLLFORGE_CHECK_DEVICE": device})
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    outcomes = {
        case.get("name", ""): "; ".join(f"{each.tag}: {each.get('message')}" for each in case) or "passed"
        for case in cases
    }
    return outcomes | ({"pytest": f"exit status {status.returncode}"} if status.returncode else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only show that this script works")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("error: PyTorch sees no CUDA device")
    name = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    report: dict[str, Any] = {"device": name, "torch": torch.__version__, "tiny": options.tiny}
    report |= {"tests": {}, "speed": {}}

    def save() -> None:
        options.out.write_text(json.dumps(report, indent=2) + "\n")

    save()
    if "tests" in options.parts:
        workers = ["-n", str(min(8, len(os.sched_getaffinity(0))))] * bool(importlib.util.find_spec("xdist"))
        chosen = ["-k", TINY_TESTS] if options.tiny else workers
        report["tests"] = run_tests(options.device, ["tests/test_gpu.py", *chosen])
        save()
    if "warp" in options.parts:
        chosen = ["-m", "slow", "-k", "quadruped" if options.tiny else "not pretend"]
        report["tests"] |= run_tests(options.device, ["tests/envs/mujoco/test_warp.py", *chosen])
        save()
    for workload in (x for x in WORKLOADS if ("warp" if x == "Warp" else "speed") in options.parts):
        try:
            report["speed"][workload] = time_workload(workload, options.device, options.tiny)
        except Exception:  # the other workloads are still worth their time on a GPU
            report["speed"][workload] = {"error": traceback.format_exc()}
        save()
    failed = [name for name, outcome in report["tests"].items() if outcome != "passed"]
    failed += [name for name, speed in report["speed"].items() if "error" in speed]
    print(f"Wrote {options.out}." + f" Failed: {', '.join(failed)}." * bool(failed))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
