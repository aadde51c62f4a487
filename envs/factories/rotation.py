"""The hand and its stand-ins, which rotate many objects."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rollforge.envs import ROTATION_ENV
from rollforge.envs.base import Array, EnvError, VectorEnv
from rollforge.envs.factories import lookup
from rollforge.envs.factories.base import ONE_CORE, EnvFactory, Registered, Resources
from rollforge.envs.goals import GoalRules
from rollforge.envs.wrappers import Wrapper


class RotationFactory(EnvFactory):
    @staticmethod
    def takes(registered: Registered) -> bool:
        return registered.entry_point == ROTATION_ENV

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        super().__init__(registered, env_kwargs, wrappers)
        single = lookup.import_extra("tasks.dexterous.single", "hand")
        options = {"max_episode_steps": registered.max_episode_steps, **env_kwargs}
        self._task = single.make_task(registered.kwargs["kind"], options)
        self.spec, self.spaces = self._task.spec, single.spaces_of(self._task.spec)

    def _make(self, objects: Array, threads: int) -> VectorEnv:
        envs: VectorEnv = self._task.kind(self._task, objects, threads)
        return envs

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        if resources.num_workers:
            raise EnvError("data.num_workers does not apply: this env runs on threads")
        tasks = len(self.spec.tasks) if held_out else self.spec.training_tasks
        return self._make(np.arange(num_envs) % tasks, resources.cores)

    def make_filmed(self, index: int) -> VectorEnv:
        return self._make(np.array([index % len(self.spec.tasks)]), 1)

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        return GoalRules(self._task.compute_reward)

    @property
    def surfaces(self) -> Array:
        return np.asarray(self._task.objects.surfaces)
