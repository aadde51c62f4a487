import json
import os
import subprocess
import sys

from running import ROOT


def test_the_gpu_check_runs_on_the_cpu_at_a_tiny_size(tmp_path):
    command = [
        sys.executable,
        ROOT / "benchmarks/gpu_check.py",
        "--device",
        "cpu",
        "--tiny",
        "--out",
        "a.json",
    ]
    result = subprocess.run(command, env=os.environ | {"CXX": "no-compiler"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads((tmp_path / "a.json").read_text())
    assert list(report["tests"].values()) == ["passed"] * 4
    assert list(report["speed"]) == ["PPO", "SAC", "MBSAC", "R2D2", "PointNet"]
    for speed in report["speed"].values():
        assert speed["eager"]["updates"] > 0 and speed["speed_up"] > 0
        assert not speed["captured"]["was_captured"]  # without a compiler, the file must not claim it
