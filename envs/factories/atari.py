"""Atari games, on emulators of our own set-up."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.backends.workers import Maker
from rollforge.envs.base import VectorEnv
from rollforge.envs.factories import lookup
from rollforge.envs.factories.base import ONE_CORE, EnvFactory, Registered, Resources, in_workers
from rollforge.envs.wrappers import Wrapper


class AtariFactory(EnvFactory):
    @staticmethod
    def takes(registered: Registered) -> bool:
        return str(registered.entry_point).startswith("ale_py")

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        super().__init__(registered, env_kwargs, wrappers)
        atari = lookup.import_extra("backends.atari", "atari")
        self._make: Maker = functools.partial(
            atari.AtariEnvs, atari.AtariSettings.of(registered.kwargs, env_kwargs)
        )
        self.spec = self._make(1).spec
        pixels = gym.spaces.Box(0, 255, self.spec.image_shape, np.uint8)
        self.spaces = pixels, gym.spaces.Discrete(self.spec.action_size)

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        return in_workers(self._make, num_envs, resources, "Atari emulators")

    def make_filmed(self, index: int) -> VectorEnv:
        return self._make(1)
