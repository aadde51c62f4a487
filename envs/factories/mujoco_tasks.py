"""Tasks that are written as a `MujocoTask`."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from rollforge.common.errors import log
from rollforge.envs import TASK_ENV
from rollforge.envs.base import Array, EnvError, VectorEnv
from rollforge.envs.errors import blaming
from rollforge.envs.factories import lookup
from rollforge.envs.factories.around_policy import AroundPolicy
from rollforge.envs.factories.base import ONE_CORE, EnvFactory, Registered, Resources
from rollforge.envs.goals import GoalRules, rules_of
from rollforge.envs.spaces.layout import named_leaves
from rollforge.envs.wrappers import Wrapper


class MujocoTaskFactory(EnvFactory):
    @staticmethod
    def takes(registered: Registered) -> bool:
        return registered.entry_point == TASK_ENV

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        from rollforge.envs.mujoco.configured import ConfiguredTask

        super().__init__(registered, env_kwargs, wrappers)
        with blaming(f"{registered.id}, when it was made,"):
            self._configured = configured = ConfiguredTask(registered.kwargs["task"], env_kwargs)
        self._recipe = {"task": registered.kwargs["task"], **env_kwargs}
        self._task = configured.task
        self.spec = configured.spec
        self.spaces = configured.spaces
        for note in self._task.notes:
            log.info(note)

    def _on_cpu(self, num_envs: int, threads: int, keep_info: bool = False) -> VectorEnv:
        from rollforge.envs.mujoco.cpu import BatchedMujoco

        return BatchedMujoco(self._task, self.spec, num_envs, threads, keep_info)

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        if resources.num_workers:
            raise EnvError("data.num_workers does not apply: this env runs on threads")
        if self._configured.backend == "cpu":
            return self._on_cpu(num_envs, resources.cores, resources.keep_info)
        if resources.keep_info:
            raise EnvError("on MuJoCo Warp, compute_reward cannot read its info: use only the two goals")
        warp, varied = lookup.import_extra("mujoco.warp", "warp"), self._configured.varied_fields
        with blaming(f"{type(self._task).__name__}, on MuJoCo Warp,"):
            envs: VectorEnv = warp.WarpEnvs(self._task, self.spec, num_envs, resources.device, varied)
        return envs

    def make_filmed(self, index: int) -> VectorEnv:
        return self._on_cpu(1, 1)

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        from rollforge.envs.mujoco.single_world import TaskEnv

        return rules_of(TaskEnv(**self._recipe))

    def around_policy(self, controller: dict[str, Any]) -> AroundPolicy | None:
        return self._task.around_policy(controller)

    @property
    def settled_kwargs(self) -> dict[str, Any]:
        return self._configured.settled

    def steer(self, shares: Array) -> str:
        return self._task.steer(shares)

    def _described(self, term: str, size: int) -> dict[str, Any]:
        history = self._task.marks[term].history
        return {"name": term, "size": size} | ({"history": history} if history > 1 else {})

    def controller(self, unread_groups: Collection[str]) -> dict[str, Any]:
        inputs = [name for name, _ in named_leaves(self.spaces[0], "observation")]
        layout = {
            input_name: [self._described(name, size) for name, size in sizes.items()]
            for input_name, (group, sizes) in zip(inputs, self._configured.layout.items(), strict=True)
            if group not in unread_groups
        }
        return {"control_hz": round(1 / self._task.dt, 9), "inputs": layout} | self._task.controller()
