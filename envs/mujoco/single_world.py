"""One world of a `MujocoTask`, as the env that `gymnasium.make` returns."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import Array
from rollforge.envs.mujoco.configured import ConfiguredTask
from rollforge.envs.mujoco.cpu import BatchedMujoco


class TaskEnv(gym.Env[Any, Array]):
    """Each episode draws a new randomised model. It always runs on C MuJoCo."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, task: Any, render_mode: str | None = None, **settings: Any) -> None:
        configured = ConfiguredTask(task, settings)
        self.observation_space, self.action_space = configured.spaces
        self._envs = BatchedMujoco(configured.task, configured.spec, 1, 1)
        self.render_mode, self.metadata = render_mode, self.metadata | {"render_fps": self._envs.frame_rate}
        for rule in ("compute_reward", "compute_terminated"):  # those of a goal env
            if hasattr(configured.task, rule):
                setattr(self, rule, getattr(configured.task, rule))

    def _split(self, flat: Array) -> Any:
        spec = self._envs.spec
        parts = {group.name: spec.group(flat[0], group.name).astype(np.float64) for group in spec.groups}
        return parts if isinstance(self.observation_space, gym.spaces.Dict) else parts["observation"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._split(self._envs.reset(int(self.np_random.integers(2**31)))), {}

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        size = self._envs.spec.action_size
        require(np.shape(action) == (size,), f"an action has the shape ({size},), not {np.shape(action)}")
        step = self._envs.step(np.asarray(action)[None])
        ends, info = (step.terminated.item(), step.truncated.item()), step.info.items()
        return self._split(step.next_observation), step.reward.item(), *ends, {k: v.item() for k, v in info}

    def render(self) -> Any:
        return self._envs.render() if self.render_mode else None

    def close(self) -> None:
        self._envs.close()
