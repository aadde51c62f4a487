"""The rotation tasks by id, and each as one Gymnasium goal env."""

from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.tasks.dexterous.bars import BarEnvs, MeasuredBarEnvs
from rollforge.envs.tasks.dexterous.hand import HandEnvs, MeasuredHandEnvs, scene_path
from rollforge.envs.tasks.dexterous.rotation import RotationEnvs, RotationTask, Settings
from rollforge.envs.tasks.dexterous.stand_ins import RandomPoses, SpinEnvs

Observation = dict[str, Any]

_KINDS: dict[str, type[RotationEnvs]] = {
    "hand": HandEnvs,
    "measured hand": MeasuredHandEnvs,
    "bars": BarEnvs,
    "measured bars": MeasuredBarEnvs,
    "spin": SpinEnvs,
    "poses": RandomPoses,
}


def make_task(kind: str, options: dict[str, Any]) -> RotationTask:
    if issubclass(_KINDS[kind], HandEnvs):
        scene_path()
    return RotationTask(_KINDS[kind], Settings.of(options))


def spaces_of(spec: EnvSpec) -> tuple[gym.spaces.Dict, gym.spaces.Box]:
    parts: dict[str, Any] = {
        group.name: gym.spaces.Box(-np.inf, np.inf, group.shape, np.float64) for group in spec.groups[:-1]
    }
    observations = gym.spaces.Dict(parts | {"task": gym.spaces.Discrete(len(spec.tasks))})
    return observations, gym.spaces.Box(-1, 1, (spec.action_size,), np.float32)


class RotationEnv(gym.Env[Observation, Array]):
    """Each episode has a random training object, or that of `reset(options={"task": index})`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 25}  # noqa: RUF012

    def __init__(self, kind: str, render_mode: str | None = None, **options: Any) -> None:
        self.render_mode = render_mode
        self._task = make_task(kind, options | {"max_episode_steps": 2**62})  # Gymnasium adds the time limit
        self.observation_space, self.action_space = spaces_of(self._task.spec)
        self._made: dict[int, RotationEnvs] = {}

    def _as_dict(self, flat: Array) -> Observation:
        parts = {group.name: self._task.spec.group(flat, group.name) for group in self._task.spec.groups}
        return parts | {"task": np.int64(parts["task"][0])}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        index = (options or {}).get("task")
        if index is None:
            index = int(self.np_random.choice(len(self._task.objects.train)))
        if index not in self._made:
            self._made[index] = self._task.kind(self._task, np.array([index]), 1)
        self._envs = self._made[index]
        self._envs.generators = [self.np_random]
        self._envs.restart(np.arange(1))
        return self._as_dict(self._envs.observe()[0]), {}

    def step(self, action: Array) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        step = self._envs.step_without_reset(np.asarray(action)[None])
        info = {"is_success": bool(step.info["success"][0])}
        return self._as_dict(step.next_observation[0]), float(step.reward[0]), False, False, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any = None) -> Array:
        return self._task.compute_reward(achieved_goal, desired_goal)

    def render(self) -> Any:
        return self._envs.render() if self.render_mode else None

    def close(self) -> None:
        for envs in self._made.values():
            envs.close()
