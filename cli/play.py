"""The `play` command: a checkpoint's policy in a window, with keys for a robot's commands."""

import contextlib
import importlib.util
import itertools
import math
import os
import shlex
import time
from collections.abc import Sequence

import numpy as np

from rollforge.cli.settings import SettingsParser, config_for
from rollforge.common.errors import require
from rollforge.common.modes import eval_mode
from rollforge.common.seeds import seed_for
from rollforge.datamodules.collector import Collector
from rollforge.envs.base import Array
from rollforge.training.config.config import Config
from rollforge.training.policy import restore_policy

_STEERING = {"up": (1, 0, 0), "down": (-1, 0, 0), "a": (0, 1, 0), "d": (0, -1, 0)}
_STEERING |= {"left": (0, 0, 1), "right": (0, 0, -1)}
_HELP = "Up and down set the speed, left and right turn, A and D go sideways, and space stops."
_LONGEST_SIDE = 900


class Window:
    """A window shows pictures, and keeps the command that the keys have given."""

    def __init__(self) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ["SDL_FRAMEBUFFER_ACCELERATION"] = "0"  # its OpenGL context would clash with the env's
        import pygame

        self._pygame = pygame
        self.shares = np.zeros(3)
        self.is_open = True
        try:
            pygame.display.init()
            self.is_shown = pygame.display.get_driver() not in ("dummy", "offscreen")
        except pygame.error:
            self.is_shown = False

    def read_keys(self) -> None:
        pygame = self._pygame
        for event in pygame.event.get():
            key = pygame.key.name(event.key) if event.type == pygame.KEYDOWN else ""
            if event.type == pygame.QUIT or key in ("escape", "q"):
                self.is_open = False
            elif key == "space":
                self.shares = np.zeros(3)
            elif key in _STEERING:
                self.shares = (self.shares + np.array(_STEERING[key]) / 4).clip(-1, 1)

    def show(self, picture: Array, title: str) -> None:
        pygame = self._pygame
        image = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        image = pygame.transform.scale_by(image, _LONGEST_SIDE / max(image.get_size()))
        (pygame.display.get_surface() or pygame.display.set_mode(image.get_size())).blit(image, (0, 0))
        pygame.display.set_caption(title)
        pygame.display.flip()

    def close(self) -> None:
        self._pygame.display.quit()


def play_policy(config: Config, window: Window, seconds: float) -> None:
    """Play episode after episode in real time. If drawing is too slow, only every fifth step is drawn."""
    model = restore_policy(config)
    data = model.data
    data.evaluator.settings = config.run.eval_settings()
    factory, command = data.eval_factory, ""
    print(f"{_HELP} Q quits." if factory.steer(window.shares) else "Q quits.", flush=True)
    with (
        config.active(),
        eval_mode(model),
        data.evaluator.acting(model),
        contextlib.closing(factory.make_filmed(0)) as envs,
    ):
        collector = Collector(envs, seed_for("play"), data.step_hooks, training=False, spec=model.spec)
        due = time.monotonic()
        for step in itertools.count():
            window.read_keys()
            if not window.is_open or step >= seconds * envs.frame_rate:
                return
            if command != (command := factory.steer(window.shares)):
                print(command, flush=True)
            if step % 5 == 0 or time.monotonic() < due + 1 / envs.frame_rate:
                window.show(envs.render(), f"{data.env_id}  {command}")
            collector.step(model, config.run.eval_stochastic)
            due = max(due + 1 / envs.frame_rate, time.monotonic() - 0.2)
            time.sleep(max(0.0, due - time.monotonic()))


def play(arguments: Sequence[str]) -> None:
    parser = SettingsParser(
        "play", "--ckpt_path FILE [settings]", ["--ckpt_path", "--data.env_kwargs", "--run.trust"]
    )
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="stop after this much of the env's time"
    )
    options, settings = parser.parse(arguments)
    config = config_for("play", settings)
    require(config.checkpoint_path, "play needs --ckpt_path, such as runs/a/checkpoints/best.ckpt")
    require(
        importlib.util.find_spec("pygame"), "play needs an extra: in the checkout, run pip install '.[video]'"
    )
    with contextlib.closing(Window()) as window:
        require(
            window.is_shown,
            "play needs a display. To film the policy instead, run: "
            f"rollforge test --ckpt_path {shlex.quote(str(config.checkpoint_path))} --run.videos 1",
        )
        play_policy(config, window, options.seconds)
