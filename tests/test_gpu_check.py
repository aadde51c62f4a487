import json
import os
import subprocess
import sys

import pytest
from running import ROOT


def check(tmp_path, *parts):
    command = [
        sys.executable,
        ROOT / "benchmarks/gpu_check.py",
        "--device",
        "cpu",
        "--tiny",
        "--out",
        "a.json",
        "--parts",
        *parts,
    ]
    result = subprocess.run(command, env=os.environ | {"CXX": "no-compiler"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((tmp_path / "a.json").read_text())


@pytest.mark.slow
def test_its_part_for_warp_runs_on_the_cpu(tmp_path):
    report = check(tmp_path, "warp")
    assert list(report["tests"].values()) == ["passed"] and report["speed"]["Warp"]["eager"]["updates"] > 0


def test_the_gpu_check_runs_on_the_cpu_at_a_tiny_size(tmp_path):
    report = check(tmp_path, "tests", "speed")
    assert list(report["tests"].values()) == ["passed"] * 4
    assert list(report["speed"]) == ["PPO", "SAC", "MBSAC", "R2D2", "PointNet"]
    for speed in report["speed"].values():
        assert speed["eager"]["updates"] > 0 and speed["speed_up"] > 0
        assert not speed["captured"]["was_captured"]  # without a compiler, the file must not claim it
