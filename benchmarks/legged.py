"""Legged robots' results: `python benchmarks/legged.py MENAGERIE [--runs NAME ...] [--seeds N ...]`.

MENAGERIE is a folder with MuJoCo Menagerie's `unitree_go1`, `unitree_go2`, `unitree_g1` and `booster_t1`,
with or without the makers' names. Each final policy is scored on 48 episodes of training's mixed commands.
Any other flag, written with `=`, goes to `fit`. Run it again to resume: finished runs are only scored.
"""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from learning import HERE, train
from suites import Arm

from rollforge.cli.main import run

sys.path.append(str(HERE.parent / "examples"))
import drive


class Legged(NamedTuple):
    preset: str
    file: str = ""
    """A pattern in the folder of robots. Without one, the robot is rollforge's own."""


RUNS = {
    "terrier": Legged("quadruped"),
    "go1": Legged("quadruped", "*go1/go1.xml"),
    "go2": Legged("quadruped", "*go2/go2.xml"),
    "go2-rough": Legged("quadruped_rough", "*go2/go2.xml"),
    "strider": Legged("biped"),
    "t1": Legged("biped", "*t1/scene.xml"),
    "g1": Legged("biped", "*g1/scene.xml"),
    "g1-rough": Legged("biped_rough", "*g1/scene.xml"),
}
DRIVEN, DELAYS = ("go2", "g1"), (0, 0.02, 0.04)


def quietly(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if run(arguments):
            sys.exit(1)


def trained(flags: list[str], seed: int, folder: Path) -> str:
    """Return the CPU-seconds of the whole command, or a dash if it has not run in one go."""
    record, is_new, before = folder.with_suffix(".seconds"), not folder.exists(), sum(os.times()[2:4])
    if not train(Arm(flags), seed, folder, None):
        sys.exit(1)
    if is_new:
        record.write_text(f"{sum(os.times()[2:4]) - before:.0f}")
    return record.read_text() if record.exists() else "-"


def score(folder: Path, settings: dict[str, str]) -> list[str]:
    flags = [f"--data.env_kwargs.{name}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        if flags:
            quietly("test", f"--ckpt_path={folder}/checkpoints/last.ckpt", f"--run.dir={scratch}", *flags)
        summary = json.loads(Path(scratch if flags else folder, "summary.json").read_text())
    info, falls = summary["eval_info"], 48 * (1 - summary["eval_success"])
    errors = [f"{info[name]:.3f}" for name in ("velocity_error", "yaw_error")]
    return [*errors, f"{falls:.0f}", f"{100 * info['foot_lift']:.1f}"]


def driven(folder: Path, robot: Path) -> Iterator[str]:
    """Yield the export's mean speed over 20 s at a command of 0.8 m/s, for each delay."""
    with tempfile.TemporaryDirectory() as scratch:
        quietly("export", f"--ckpt_path={folder}/checkpoints/last.ckpt", f"--out={scratch}/a.onnx")
        for delay in DELAYS:
            speed, _, _, tilt = drive.summarize(
                drive.walk(f"{scratch}/a.onnx", str(robot), [0.8, 0, 0], 20, delay)
            )
            yield "falls" if tilt > 45 else f"{speed:.2f}"


def row(name: str, by_seed: Sequence[Any]) -> str:
    return f"| {' | '.join([name, *map(' / '.join, zip(*by_seed, strict=True))])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", type=Path)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/legged"))
    options, others = parser.parse_known_args()
    scores = ["| run | error, m/s | yaw error, rad/s | falls of 48 | lift, cm | CPU-s |", "|---" * 6 + "|"]
    drives = [f"| export | {' | '.join(f'{1000 * x:.0f} ms' for x in DELAYS)} |", "|---" * 4 + "|"]
    for name in options.runs:
        preset, pattern = RUNS[name]
        flags, robot = [f"--config=ppo/{preset}"], Path()
        if pattern:
            robot = next(options.robots.glob(pattern), None) or parser.error(
                f"{options.robots} has no {pattern}"
            )
            flags.append(f"--data.env_kwargs.model={robot}")
        tests: dict[str, dict[str, str]] = {name: {}}
        if preset.endswith("_rough"):
            tests[f"{name}, scan zeroed"] = {"height_scan": "zeros"}
        elif f"{name}-rough" in options.runs:
            tests[f"{name}, on rough ground"] = {"terrain": "rough"}
        folders = {seed: options.out / name / f"seed{seed}" for seed in options.seeds}
        seconds = {folder: trained(flags + others, seed, folder) for seed, folder in folders.items()}
        for test, settings in tests.items():
            scores.append(row(test, [[*score(folder, settings), spent] for folder, spent in seconds.items()]))
        if name in DRIVEN:
            drives.append(row(name, [list(driven(folder, robot)) for folder in seconds]))
    print("", *scores, "", *drives, sep="\n")


if __name__ == "__main__":
    main()
