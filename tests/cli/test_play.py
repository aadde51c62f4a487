"""The `play` command, with and without a display."""

import os
import shutil
import subprocess
import sys

import pytest
from running import ROOT, TINY, TINY_PPO, fit, last

from rollforge.cli.main import run


def test_without_a_display_it_says_how_to_film(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    fit(tmp_path / "a", TINY["ppo"], "--run.total_steps 64")
    assert run(["play", "--ckpt_path", str(last(tmp_path / "a"))]) == 1
    assert f"test --ckpt_path {last(tmp_path / 'a')} --run.videos 1" in capsys.readouterr().err


@pytest.fixture
def display():
    """Yield the environment of a process on a virtual display of its own."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    with subprocess.Popen(["Xvfb", "-displayfd", "1", "-nolisten", "tcp"], stdout=subprocess.PIPE) as server:
        others = {name: x for name, x in os.environ.items() if name != "SDL_VIDEODRIVER"}
        yield others | {"DISPLAY": f":{int(server.stdout.readline())}"}
        server.terminate()


@pytest.mark.slow
def test_the_keys_steer_a_robot_in_a_window(tmp_path, display):
    fit(tmp_path / "a", "--config ppo/quadruped --run.total_steps 64", TINY_PPO)
    arguments = [
        sys.executable,
        ROOT / "train.py",
        "play",
        "--seconds=20",
        "--ckpt_path",
        last(tmp_path / "a"),
    ]
    with subprocess.Popen(arguments, env=display, stdout=subprocess.PIPE, text=True) as player:

        def press(*keys):
            window = ["search", "--sync", "--name", "Quadruped", "windowfocus", "--sync"]
            subprocess.run(["xdotool", *window], env=display, check=True, timeout=90)
            subprocess.run(["xdotool", "key", *keys], env=display, check=True)

        press("Up", "Up", "Right")
        assert any(
            "forward, 0.00 m/s left, -0.25 rad/s" in line and "0.00 m/s f" not in line
            for line in player.stdout
        )
        press("q")
        assert player.wait(100) == 0
