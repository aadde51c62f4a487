"""From an env id to vector envs: the checks, and the choice of back end."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs import ROTATION_ENV, lookup
from rollforge.envs.backends.in_process import InProcessEnvs, check_interface
from rollforge.envs.backends.workers import Maker, WorkerEnvs
from rollforge.envs.base import Array, EnvError, EnvSpec, VectorEnv
from rollforge.envs.goals import GoalReward
from rollforge.envs.rendering import choose_opengl, follow_the_robot, silence_pygame
from rollforge.envs.spaces import GOAL_KEYS, Space, describe, flatten_observation
from rollforge.envs.tasks.locomotion import TASKS, Task
from rollforge.envs.wrappers import Wrapper, wrap

log = logging.getLogger("rollforge")

Registered = gym.envs.registration.EnvSpec

_CHEAP_ENVS = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "rollforge.")
_MIN_CORES_FOR_WORKERS = 4  # on two cores, workers are slower than a loop even for MuJoCo


@dataclasses.dataclass(frozen=True)
class Resources:
    cores: int = 1
    num_workers: int | None = None
    """Null chooses the fastest back end."""
    timeout: float | None = None


_ONE_CORE = Resources()


class EnvFactory:
    """Has checked one env, and makes vector envs of it."""

    spec: EnvSpec
    spaces: tuple[Space, Space]
    """Of observations and of actions, as the env itself has them."""

    def make(self, num_envs: int, resources: Resources = _ONE_CORE, held_out: bool = False) -> VectorEnv:
        """With `held_out`, a multi-task env's tasks include those that are only evaluated."""
        raise NotImplementedError

    def make_filmed(self, index: int) -> VectorEnv:
        """Return one env that can `render`, with the task of evaluation's env `index`."""
        raise NotImplementedError

    def flatten(self, observation: Any) -> Array:
        """Turn one of the env's own observations into a vector env's."""
        return flatten_observation(self.spaces[0], observation)

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        """Return a goal env's rewards for rows of goals."""
        raise NotImplementedError

    @property
    def surfaces(self) -> Array:
        """Points and normals of each task's object, [tasks, points, 6]."""
        raise EnvError("point clouds need an env with objects, such as rollforge/Hand-v0")


def factory_for(env_id: str, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper] = ()) -> EnvFactory:
    registered = lookup.find(env_id)
    atari = str(registered.entry_point).startswith("ale_py")
    if not atari and registered.entry_point != ROTATION_ENV:
        return _GymnasiumFactory(registered, env_kwargs, wrappers)
    if wrappers:
        raise EnvError(f"data.wrappers does not apply to {env_id}: data.env_kwargs has its options")
    return _AtariFactory(registered, env_kwargs) if atari else _RotationFactory(registered, env_kwargs)


def _spread(make: Maker, num_envs: int, resources: Resources, kind: str, cheap: bool = False) -> VectorEnv:
    """Make envs in workers if that is asked for or pays, and else in this process."""
    workers, cores = resources.num_workers, resources.cores
    if workers is None:
        workers = 0 if cheap or num_envs == 1 or cores < _MIN_CORES_FOR_WORKERS else cores
    return WorkerEnvs(make, num_envs, workers, kind, resources.timeout) if workers else make(num_envs)


class _GymnasiumFactory(EnvFactory):
    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        self._wrappers = wrappers
        with contextlib.closing(lookup.make_first(registered, env_kwargs)) as env:
            assert env.spec is not None
            self._recipe, wrapped = env.spec, wrap(env, wrappers)
            self.spec, self.spaces = describe(wrapped), (wrapped.observation_space, wrapped.action_space)
            check_interface(wrapped)
            self._task = self._batched_task(env, self._recipe)
            self._metadata, self._is_mujoco = env.metadata, hasattr(env.unwrapped, "mujoco_renderer")
        if self._task:
            low, high = self._task.alive_bounds(self.spec.observation_size).tolist()
            self.spec = dataclasses.replace(self.spec, alive_bounds=(tuple(low), tuple(high)))

    def _batched_task(self, env: gym.Env[Any, Any], recipe: Registered) -> Task | None:
        entry_point = recipe.entry_point
        if not isinstance(entry_point, str) or entry_point not in TASKS:
            return None
        parameters = inspect.signature(type(env.unwrapped)).parameters
        settings = {name: value.default for name, value in parameters.items() if name != "xml_file"}
        lacking = [name for name in recipe.kwargs if name not in settings]
        lacking += [wrapper.name for wrapper in recipe.additional_wrappers]
        lacking += ["wrappers"] if self._wrappers else []
        if lacking:
            log.info(f"Batched MuJoCo lacks {', '.join(lacking)}, so Gymnasium's own, slower env is used.")
            return None
        return TASKS[entry_point](env.unwrapped.model, settings | recipe.kwargs)  # type: ignore[attr-defined]

    def make(self, num_envs: int, resources: Resources = _ONE_CORE, held_out: bool = False) -> VectorEnv:
        if resources.num_workers is None and self._task:
            from rollforge.envs.backends.mujoco_batch import BatchedMujoco

            return BatchedMujoco(self._task, self.spec, num_envs, resources.cores)
        cheap = str(self._recipe.entry_point).startswith(_CHEAP_ENVS)
        make_one = functools.partial(lookup.make_again, self._recipe, self._wrappers)
        return _spread(functools.partial(InProcessEnvs, make_one), num_envs, resources, "Gymnasium", cheap)

    def make_filmed(self, index: int) -> VectorEnv:
        if "rgb_array" not in self._metadata.get("render_modes", ()):
            raise EnvError(f"{self._recipe.id} has no render mode rgb_array")
        if self._is_mujoco:
            choose_opengl()
        silence_pygame()
        kwargs = self._recipe.kwargs | {"render_mode": "rgb_array"}
        env = lookup.make_again(dataclasses.replace(self._recipe, kwargs=kwargs), self._wrappers)
        if self._is_mujoco:
            follow_the_robot(env.unwrapped)
        envs = InProcessEnvs(lambda: env, 1)
        envs.frame_rate = self._metadata.get("render_fps") or envs.frame_rate
        return envs

    @functools.cached_property
    def _goal_reward(self) -> GoalReward:
        return GoalReward(lookup.make_again(self._recipe, self._wrappers))

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        return self._goal_reward(achieved, desired)


class _AtariFactory(EnvFactory):
    def __init__(self, registered: Registered, env_kwargs: dict[str, Any]) -> None:
        atari = lookup.import_extra("backends.atari", "atari")
        self._make: Maker = functools.partial(
            atari.AtariEnvs, atari.AtariSettings.of(registered.kwargs, env_kwargs)
        )
        self.spec = self._make(1).spec
        pixels = gym.spaces.Box(0, 255, self.spec.image_shape, np.uint8)
        self.spaces = pixels, gym.spaces.Discrete(self.spec.action_size)

    def make(self, num_envs: int, resources: Resources = _ONE_CORE, held_out: bool = False) -> VectorEnv:
        return _spread(self._make, num_envs, resources, "Atari emulators")

    def make_filmed(self, index: int) -> VectorEnv:
        return self._make(1)


class _RotationFactory(EnvFactory):
    def __init__(self, registered: Registered, env_kwargs: dict[str, Any]) -> None:
        single = lookup.import_extra("tasks.dexterous.single", "hand")
        options = {"max_episode_steps": registered.max_episode_steps, **env_kwargs}
        self._task = single.make_task(registered.kwargs["kind"], options)
        self.spec, self.spaces = self._task.spec, single.spaces_of(self._task.spec)

    def _make(self, objects: Array, threads: int) -> VectorEnv:
        envs: VectorEnv = self._task.kind(self._task, objects, threads)
        return envs

    def make(self, num_envs: int, resources: Resources = _ONE_CORE, held_out: bool = False) -> VectorEnv:
        if resources.num_workers:
            raise EnvError("data.num_workers does not apply: this env runs on threads")
        tasks = len(self.spec.tasks) if held_out else self.spec.training_tasks
        return self._make(np.arange(num_envs) % tasks, resources.cores)

    def make_filmed(self, index: int) -> VectorEnv:
        return self._make(np.array([index % len(self.spec.tasks)]), 1)

    def flatten(self, observation: Any) -> Array:
        return np.concatenate([np.ravel(observation[key]) for key in (*GOAL_KEYS, "task")])

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        return np.asarray(self._task.compute_reward(achieved, desired))

    @property
    def surfaces(self) -> Array:
        return np.asarray(self._task.objects.surfaces)
