"""Every page's commands, in their order and with a small share of each budget."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from running import ROOT, words

from rollforge.cli.main import run
from rollforge.training.config.settings import RunSettings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM = re.compile(r"^(python train\.py|rollforge|python examples/\S+) (.+)", re.MULTILINE)
EAGER = "--model.compile false --trainer.accelerator cpu --run.threads 1"
ONE_JOB = f"{EAGER} --seeds 1 --run.total_steps 64 --run.eval_episodes 1"
SMALLER = {"fit": EAGER, "sweep": ONE_JOB, "search": f"{ONE_JOB} --trials 1 --fresh_seeds 2"}
ELSEWHERE = ("--launcher slurm", "backend warp", "mesh_folder")
"""The tests of SLURM, of MuJoCo Warp and of meshes cover these, which need more than this test has."""
EARLIER = {
    "cloning.md": [
        "fit --config ppo/hopper --run.dir runs/a",
        "collect --ckpt_path runs/a/checkpoints/best.ckpt --episodes 3 --out hops",
    ],
}
"""What a page takes from another."""
MY_ENV = """
import gymnasium
gymnasium.register("MyEnv-v0", "gymnasium.envs.classic_control:PendulumEnv", max_episode_steps=50)
"""


def commands_of(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    return [each for each in PROGRAM.findall(blocks) if not any(x in each[1] for x in ELSEWHERE)]


def as_a_shell_splits(line):
    printed = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True, check=True
    )
    return printed.stdout.split("\0")[:-1]


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    """This reaches a run's stages too, which no flag does for all presets."""
    check = RunSettings.__post_init__

    def shrink(settings):
        check(settings)
        if settings.total_steps:
            least = 6 * (settings.keep_every or 0)  # a demonstrator must leave checkpoints to rank
            share = min(settings.total_steps // 200, 6_000)
            settings.total_steps = min(settings.total_steps, max(1, least, share))
        settings.eval_episodes, settings.videos = min(settings.eval_episodes, 1), min(settings.videos, 1)

    monkeypatch.setattr(RunSettings, "__post_init__", shrink)


@pytest.mark.slow
@pytest.mark.parametrize("page", [each for each in PAGES if commands_of(each)], ids=lambda path: path.name)
def test_a_pages_commands_succeed(page):
    for folder in ("configs", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    Path("my_env.py").write_text(MY_ENV)
    Path("go2").mkdir()
    for robot in ("go2.xml", "go2/scene.xml"):
        shutil.copy(ROOT / "envs/tasks/legged/terrier.xml", robot)
    for program, line in [*(("rollforge", each) for each in EARLIER.get(page.name, [])), *commands_of(page)]:
        arguments = as_a_shell_splits(line)
        if "examples/" in program:
            subprocess.run([sys.executable, program.split()[1], *arguments], check=True)
        else:
            assert run(arguments + words(SMALLER.get(arguments[0], ""))) == 0, line
