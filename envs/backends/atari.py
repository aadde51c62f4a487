"""Atari games with the standard preprocessing, on emulators that can be saved mid-game."""

import dataclasses
from typing import Any

import ale_py
import ale_py.roms
import cv2
import numpy as np

from rollforge.envs.base import Array, EnvError, EnvSpec, Step, VectorEnv, pack, unpack
from rollforge.envs.spaces.groups import Group

_INFO_IN_RAM = {"montezuma_revenge": {"room": 3, "x": 42, "y": 43}}
"""For each game, the addresses of the numbers that its `info` has beside `lives`."""


@dataclasses.dataclass(frozen=True)
class AtariSettings:
    """An id's registered settings, and `data.env_kwargs`. Rewards are raw, and an episode is a whole game."""

    game: str
    frameskip: int = 4
    frame_stack: int = 4
    screen_size: int = 84
    noop_max: int = 30
    repeat_action_probability: float = 0.0
    full_action_space: bool = False
    max_num_frames_per_episode: int = 108_000
    max_episode_steps: int | None = None
    mode: int | None = None
    difficulty: int | None = None

    @classmethod
    def of(cls, registered: dict[str, Any], env_kwargs: dict[str, Any]) -> "AtariSettings":
        """An id's own frame skip is dropped, since the emulator takes single frames here."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name, value in env_kwargs.items():
            if name not in names[1:]:
                raise EnvError(f"Atari has no option {name!r}: env_kwargs takes {', '.join(names[1:])}")
            least = 1 if name.startswith(("frame", "max", "screen")) else 0
            if name == "repeat_action_probability":
                if not (isinstance(value, int | float) and 0 <= value <= 1):
                    raise EnvError(f"{name} must be between 0 and 1, but is {value}")
            elif not (isinstance(value, int) and value >= least):
                raise EnvError(f"{name} must be a whole number of {least} or more, but is {value}")
        kept = {name: value for name, value in registered.items() if name in names and name != "frameskip"}
        return cls(**(kept | env_kwargs))


class _Game:
    """One emulator. Sticky actions are drawn here, since the emulator's own draw cannot be restored."""

    def __init__(self, settings: AtariSettings) -> None:
        self._settings = settings
        self.ale = ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setInt("random_seed", 0)
        self.ale.setInt("max_num_frames_per_episode", settings.max_num_frames_per_episode)
        self.ale.loadROM(ale_py.roms.get_rom_path(settings.game))
        for name, offered, choose in (
            ("mode", self.ale.getAvailableModes(), self.ale.setMode),
            ("difficulty", self.ale.getAvailableDifficulties(), self.ale.setDifficulty),
        ):
            if (value := getattr(settings, name)) is not None:
                if value not in offered:
                    raise EnvError(f"{settings.game} has no {name} {value}, only {offered}")
                choose(value)
        full = settings.full_action_space
        self.actions = self.ale.getLegalActionSet() if full else self.ale.getMinimalActionSet()
        self.ale.reset_game()
        self._power_on = self.ale.cloneState(include_rng=True)
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self.stack = np.zeros((settings.frame_stack, settings.screen_size, settings.screen_size), np.uint8)
        self._generator = np.random.default_rng(0)
        self._held = self._steps = 0

    def _frame(self) -> Array:
        size = self.stack.shape[1:]
        frame: Array = cv2.resize(np.maximum(*self._screens), size, interpolation=cv2.INTER_AREA)
        return frame

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
            self.ale.restoreState(self._power_on)  # so that earlier games leave no trace
        self.ale.reset_game()
        self._held = self._steps = 0
        noops = self._settings.noop_max
        for _ in range(self._generator.integers(1, noops + 1) if noops else 0):
            self.ale.act(ale_py.Action.NOOP)
        self._screens[:] = self.ale.getScreenGrayscale()
        self.stack[:] = self._frame()

    def step(self, action: int) -> tuple[float, bool, bool]:
        settings, ale, reward = self._settings, self.ale, 0.0
        for left in reversed(range(settings.frameskip)):
            if self._generator.random() >= settings.repeat_action_probability:
                self._held = action
            reward += ale.act(self.actions[self._held])
            if ale.game_over() or settings.frameskip == 1:
                self._screens[:] = ale.getScreenGrayscale()
                break
            if left < 2:
                ale.getScreenGrayscale(self._screens[left])
        self.stack[:-1] = self.stack[1:]
        self.stack[-1] = self._frame()
        self._steps += 1
        cut = ale.game_truncated() or self._steps == settings.max_episode_steps
        return reward, ale.game_over(with_truncation=False), cut

    def state_dict(self) -> dict[str, Any]:
        emulator = np.frombuffer(self.ale.cloneState(include_rng=True).serialize(), np.uint8)
        own = {"held": self._held, "steps": self._steps, "generator": self._generator.bit_generator.state}
        return {"emulator": pack(emulator), "stack": pack(self.stack), **own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ale.restoreState(ale_py.ALEState(unpack(state["emulator"]).tobytes()))
        self.stack[:], self._held, self._steps = unpack(state["stack"]), state["held"], state["steps"]
        self._generator.bit_generator.state = state["generator"]


class AtariEnvs(VectorEnv):
    """Observations are the latest grey frames, oldest first."""

    backend = "Atari emulators, in process"

    def __init__(self, settings: AtariSettings, num_envs: int) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        cv2.setNumThreads(0)
        self._games = [_Game(settings) for _ in range(num_envs)]
        self.num_envs = num_envs
        self.frame_rate = 60 / settings.frameskip
        self._addresses = _INFO_IN_RAM.get(settings.game, {})
        stack = self._games[0].stack
        shape = (settings.frame_stack, settings.screen_size, settings.screen_size)
        self.spec = EnvSpec(
            observation_size=stack.size,
            action_size=len(self._games[0].actions),
            discrete=True,
            action_choices=(len(self._games[0].actions),),
            max_episode_steps=settings.max_episode_steps
            or -(-settings.max_num_frames_per_episode // settings.frameskip),
            image_shape=shape,
            groups=(Group("observation", shape, "uint8", 0, 255),),
            image_stack=settings.frame_stack,
            info_keys=("lives", *self._addresses),
        )

    def _observe(self) -> Array:
        return np.stack([game.stack.ravel() for game in self._games])

    def reset(self, seed: int) -> Array:
        for index, game in enumerate(self._games):
            game.reset(seed + index)
        return self._observe()

    def step(self, action: Array) -> Step:
        results = [game.step(own) for game, own in zip(self._games, action.tolist(), strict=True)]
        reward, terminated, truncated = map(np.array, zip(*results, strict=True))
        info = {"lives": np.array([game.ale.lives() for game in self._games])}
        if self._addresses:
            ram = np.stack([game.ale.getRAM() for game in self._games]).astype(int)
            info |= {key: ram[:, address] for key, address in self._addresses.items()}
        observation = next_observation = self._observe()
        for index in np.flatnonzero(terminated | truncated):
            self._games[index].reset()
            observation = self._observe()
        return Step(next_observation, reward, terminated, truncated, observation, info)

    def render(self) -> Array:
        return np.asarray(self._games[0].ale.getScreenRGB())

    def state_dict(self) -> list[dict[str, Any]]:
        return [game.state_dict() for game in self._games]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if len(state) != self.num_envs or "emulator" not in state[0]:
            return False
        for game, own in zip(self._games, state, strict=True):
            game.load_state_dict(own)
        return True
