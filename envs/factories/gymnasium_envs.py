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
from rollforge.envs.base import EnvError, VectorEnv
from rollforge.envs.errors import blaming
from rollforge.envs.factories import lookup
from rollforge.envs.factories.base import ONE_CORE, Depth, EnvFactory, Registered, Resources, in_workers
from rollforge.envs.factories.trial import require_apart, try_out
from rollforge.envs.goals import GoalRules, rules_of
from rollforge.envs.mujoco.rendering import choose_opengl, follow_the_robot, silence_pygame
from rollforge.envs.spaces.layout import describe
from rollforge.envs.tasks.locomotion import TASKS, Task
from rollforge.envs.wrappers import Wrapper, fitted_anew, fixed_statistics, running_normalizer_name, wrap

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
        self._wrappers = wrappers
        self._draws = DrawWatch()
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(contextlib.closing(lookup.make_first(registered, env_kwargs)))
            assert env.spec is not None
            self._recipe = dataclasses.replace(  # the entry point will add its own wrappers again
                env.spec,
                entry_point=registered.entry_point,
                additional_wrappers=registered.additional_wrappers,
            )
            with blaming("one of data.wrappers"):
                self._first = wrapped = wrap(env, wrappers)
            self._use = GlobalUse(when_made=bool(self._draws.used()))
            self.spec = describe(wrapped)
            self.spaces = wrapped.observation_space, wrapped.action_space
            self._task = self._batched_task(env, self._recipe)
            self._metadata = env.metadata
            self._is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
            stack.pop_all()
        if self._task:
            low, high = self._task.alive_bounds(self.spec.observation_size).tolist()
            self.spec = dataclasses.replace(self.spec, alive_bounds=(tuple(low), tuple(high)))

    @property
    def _is_known_simulator(self) -> bool:
        return str(self._recipe.entry_point).startswith(("gymnasium.", "rollforge."))

    def try_out(self, depth: Depth) -> None:
        """An env that has not been stepped may draw from any global generator, and gets a stream of each."""
        depth = "step" if depth == "reset" and self._is_known_simulator else depth
        with contextlib.closing(vars(self).pop("_first")) as env:
            self.findings = try_out(InProcessEnvs(lambda: env, 1), depth)
            running, fixed = running_normalizer_name(env), fixed_statistics(env)
        self._use = self._use._replace(names=self._draws.used() if depth == "step" else self._draws.names)
        self.running_normalizer_name = running
        if fixed and not running and depth != "none":
            with contextlib.closing(lookup.make_again(self._recipe, self._wrappers)) as second:
                self.running_normalizer_name = fitted_anew(fixed, fixed_statistics(second))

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
        return in_workers(self._maker(resources), num_envs, resources, "Gymnasium", cheap)

    def _maker(self, resources: Resources = ONE_CORE) -> Callable[[int], InProcessEnvs]:
        make_one = functools.partial(lookup.make_again, self._recipe, self._wrappers)
        return functools.partial(
            InProcessEnvs,
            make_one,
            use=self._use,
            keep_info=resources.keep_info,
            expects_no_mask=resources.expects_no_mask,
        )

    def try_two(self) -> None:
        if self._is_known_simulator:
            return
        made = []

        def make() -> gym.Env[Any, Any]:
            made.append(lookup.make_again(self._recipe, self._wrappers))
            return made[-1]

        with contextlib.ExitStack() as stack:
            pair = [
                stack.enter_context(contextlib.closing(InProcessEnvs(make, 1, self._use))) for _ in range(2)
            ]
            if made[0].unwrapped is made[1].unwrapped:
                raise EnvError("its entry point returns the same object each time")
            pair[1].reset(0)
            require_apart(pair, self)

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

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        env = lookup.make_again(self._recipe, self._wrappers)
        rules = rules_of(env)
        try:
            self._maker()(1).close()
        except EnvError:  # it can be open only once, so its rules must do without its simulator
            env.close()
        return rules
