"""Quadrupeds' results: `python benchmarks/quadruped.py [MJCF ...]`, where no file means rollforge's own.

Each final policy is scored on 48 episodes, first as in training and then on forward commands of 0.5 to 1 m/s.
`--robustness` also trains without randomisation, and scores both under a payload and on a slippery floor.
Any other flag, written with `=`, goes to `fit`. Run it again to resume: finished runs are only scored.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from learning import train
from suites import Arm

from rollforge.cli.main import run

FORWARD: dict[str, Any] = {"command_x": [0.5, 1], "command_chances": [1, 0, 0]}
PLAIN = {"mass": None, "payload": None, "center_of_mass": None, "friction": None, "gains": None, "push": 0}
USUAL: dict[str, dict[str, Any]] = {"mixed commands": {}, "forward": FORWARD}
BURDENS: dict[str, dict[str, float]] = {
    "the file's mass and friction": {},
    "3 kg": {"payload": 3},
    "friction 0.2": {"friction": 0.2},
    "3 kg and friction 0.2": {"payload": 3, "friction": 0.2},
}
HARD = {name: FORWARD | {"randomization": PLAIN | changes} for name, changes in BURDENS.items()}


def evaluate(folder: Path, settings: dict[str, Any]) -> Any:
    flags = [f"--data.env_kwargs.{name}={json.dumps(value)}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        if run(["test", f"--ckpt_path={folder}/checkpoints/last.ckpt", f"--run.dir={scratch}", *flags]):
            sys.exit(1)
        return json.loads(Path(scratch, "summary.json").read_text())


def score(folder: Path, settings: dict[str, Any]) -> list[str]:
    """Evaluation always has the same starts, so its first second can be played alone and taken away."""
    whole, start = (evaluate(folder, settings | limit) for limit in ({}, {"max_episode_steps": 50}))
    error, falls = whole["eval_info"]["velocity_error"], 1 - whole["eval_success"]
    later = error * whole["eval_length"] - start["eval_info"]["velocity_error"] * start["eval_length"]
    later /= whole["eval_length"] - start["eval_length"]
    return [
        f"{error:.3f}",
        f"{later:.3f}",
        f"{100 * falls:.0f}",
        f"{100 * whole['eval_info']['foot_lift']:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--robustness", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/quadruped"))
    options, others = parser.parse_known_args()
    arms = {"": [], "-plain": ["--data.env_kwargs.randomization=null"]} if options.robustness else {"": []}
    rows = ["| run | scored on | error, m/s | after 1 s | falls, % | foot lift, cm |", "|---" * 6 + "|"]
    for model in options.models or [None]:
        for suffix, own in arms.items():
            name = (model.stem if model else "terrier") + suffix
            flags = ["--config=ppo/quadruped", *[f"--data.env_kwargs.model={model}"] * bool(model), *own]
            folders = {seed: options.out / name / f"seed{seed}" for seed in options.seeds}
            if not all(train(Arm(flags + others), *each, None) for each in folders.items()):
                sys.exit(1)
            for test, settings in (HARD if options.robustness else USUAL).items():
                columns = zip(*(score(folder, settings) for folder in folders.values()), strict=True)
                rows.append(f"| {' | '.join([name, test, *map(' / '.join, columns)])} |")
    print("", *rows, sep="\n")


if __name__ == "__main__":
    main()
