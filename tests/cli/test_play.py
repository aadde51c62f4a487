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
    arguments = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1280x1024x24"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as server:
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

        def xdotool(words):
            subprocess.run(["xdotool", *words.split()], env=display, check=True, timeout=200)

        try:
            xdotool(f"search --sync --onlyvisible --pid {player.pid}")
            xdotool("mousemove 640 500 key Up Up Right")  # the window is in the middle of the screen
            assert any("-0.25 rad/s" in line and not line.startswith("0.00") for line in player.stdout)
            xdotool("key q")
            assert player.wait(100) == 0
        finally:
            player.kill()
