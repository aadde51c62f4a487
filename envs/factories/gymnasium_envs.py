"""Any Gymnasium env: on batched MuJoCo if that has its task, and else one env at a time."""

import contextlib
import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from rollforge.envs.backends.global_rng import DrawWatch, GlobalUse
from rollforge.envs.backends.gymnasium import InProcessEnvs
from rollforge.envs.base import Array, EnvError, VectorEnv
from rollforge.envs.errors import blaming
from rollforge.envs.factories import lookup
from rollforge.envs.factories.base import ONE_CORE, EnvFactory, Registered, Resources, spread
from rollforge.envs.factories.trial import try_out
from rollforge.envs.goals import GoalRules, rules_of
from rollforge.envs.mujoco.rendering import choose_opengl, follow_the_robot, silence_pygame
from rollforge.envs.spaces.layout import describe
from rollforge.envs.tasks.locomotion import TASKS, Task
from rollforge.envs.wrappers import Wrapper, keeper_of_statistics, wrap

log = logging.getLogger("rollforge")

_MANY_ENVS = 128
_CHEAP_ENVS = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "rollforge.")


class GymnasiumFactory(EnvFactory):
    @staticmethod
    def takes(registered: Registered) -> bool:
        return True

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        self._wrappers, draws = wrappers, DrawWatch()
        with contextlib.closing(lookup.make_first(registered, env_kwargs)) as env:
            assert env.spec is not None
            # The entry point will add its own wrappers again.
            self._recipe = dataclasses.replace(env.spec, additional_wrappers=registered.additional_wrappers)
            with blaming("one of data.wrappers"):
                wrapped = wrap(env, wrappers)
            when_made, self.keeper_of_statistics = bool(draws.used()), keeper_of_statistics(wrapped)
            self.spec, self.spaces = describe(wrapped), (wrapped.observation_space, wrapped.action_space)
            self.masks_beside_observation = try_out(InProcessEnvs(lambda: wrapped, 1))
            self._use = GlobalUse(draws.used(), when_made)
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
        settings = {name: value.default for name, value in parameters.items()}
        lacking = [name for name in recipe.kwargs if name not in settings]
        lacking += [wrapper.name for wrapper in recipe.additional_wrappers]
        lacking += ["wrappers"] if self._wrappers else []
        if lacking:
            log.info(f"Batched MuJoCo lacks {', '.join(lacking)}, so Gymnasium's own, slower env is used.")
            return None
        model = env.unwrapped.model  # type: ignore[attr-defined]
        return TASKS[entry_point](model, settings | recipe.kwargs, recipe.max_episode_steps)

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        if resources.num_workers is None and self._task:
            from rollforge.envs.mujoco.cpu import BatchedMujoco

            return BatchedMujoco(self._task, self.spec, num_envs, resources.cores)
        if self._recipe.vector_entry_point and num_envs >= _MANY_ENVS and not self._wrappers:
            log.info(
                f"{self._recipe.id} can also step a whole batch itself, which is likely to be faster: "
                "add --data.env_kwargs.vectorization_mode vector_entry_point."
            )
        cheap = str(self._recipe.entry_point).startswith(_CHEAP_ENVS)
        return spread(self._maker(resources.keep_info), num_envs, resources, "Gymnasium", cheap)

    def _maker(self, keep_info: bool = False) -> Callable[[int], InProcessEnvs]:
        make_one = functools.partial(lookup.make_again, self._recipe, self._wrappers)
        return functools.partial(InProcessEnvs, make_one, use=self._use, keep_info=keep_info)

    def try_two(self) -> None:
        if not str(self._recipe.entry_point).startswith(("gymnasium.", "rollforge.")):
            with contextlib.closing(self._maker()(2)) as envs:
                if not envs.are_distinct:
                    raise EnvError("its entry point returns the same object each time")
                envs.reset(0)

    def make_filmed(self, index: int) -> VectorEnv:
        if "rgb_array" not in self._metadata.get("render_modes", ()):
            raise EnvError(f"{self._recipe.id} has no render mode rgb_array")
        if self._is_mujoco:
            choose_opengl()
        silence_pygame()
        kwargs = self._recipe.kwargs | {"render_mode": "rgb_array"}

        def make() -> gym.Env[Any, Any]:
            env = lookup.make_again(dataclasses.replace(self._recipe, kwargs=kwargs), self._wrappers)
            if self._is_mujoco:
                follow_the_robot(env.unwrapped)
            return env

        envs = InProcessEnvs(make, 1, self._use)
        envs.frame_rate = self._metadata.get("render_fps") or envs.frame_rate
        return envs

    def compute_reward(self, achieved: Array, desired: Array) -> Array:
        return self.goal_rules.reward(achieved, desired)

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        env = lookup.make_again(self._recipe, self._wrappers)
        rules = rules_of(env)
        try:
            self._maker()(1).close()
        except EnvError:  # it can be open only once, so its rules must do without its simulator
            env.close()
        return rules
