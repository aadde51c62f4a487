import json
import os
import subprocess
import sys
import time

import gpu_check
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
    assert set(report["tests"].values()) == {"passed"} and report["speed"]["Warp"]["eager"]["updates"] > 0


@pytest.mark.parametrize(
    ("work", "seconds", "error"),
    [
        (lambda: time.sleep(600), 0, "time was up"),
        (lambda: os._exit(1), 600, "died"),
        (lambda: 1 / 0, 600, "Zero"),
    ],
)
def test_a_timing_that_hangs_or_fails_is_reported(work, seconds, error):
    assert error in gpu_check.in_a_process(work, time.monotonic() + seconds)["error"]


def test_the_gpu_check_runs_on_the_cpu_at_a_tiny_size(tmp_path):
    report = check(tmp_path, "tests", "speed")
    assert list(report["tests"].values()) == ["passed"] * 3
    assert list(report["speed"]) == ["PPO", "SAC", "XQC", "MBSAC", "DDPG", "R2D2", "NGU", "PointNet"]
    assert list(report["seconds"]) == ["speed", "tests"]
    for speed in report["speed"].values():
        assert speed["eager"]["updates"] > 0 and speed["speed_up"] > 0
        assert not speed["captured"]["was_captured"]  # without a compiler, the file must not claim it
