"""Envs that step a whole batch themselves: Gymnasium's `VectorEnv` and TorchRL's `EnvBase`."""

import contextlib
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from rollforge.envs.arguments import call_with_lists
from rollforge.envs.backends.batch_adapter import BatchedEnvAdapter
from rollforge.envs.backends.global_rng import NO_USE, DrawWatch, GlobalUse
from rollforge.envs.backends.gymnasium_vector import GymnasiumVectorEnvs
from rollforge.envs.base import EnvError, VectorEnv
from rollforge.envs.errors import CAUGHT, blaming
from rollforge.envs.factories import lookup
from rollforge.envs.factories.base import ONE_CORE, Depth, EnvFactory, Registered, Resources
from rollforge.envs.factories.trial import require_apart, try_out
from rollforge.envs.goals import GoalRules
from rollforge.envs.mujoco.rendering import silence_pygame
from rollforge.envs.wrappers import Wrapper, fitted_anew, wrap

MODE = "vectorization_mode"
"""The argument by which `gymnasium.make_vec` is told how to batch an env."""
_TRIAL_ENVS = 2


def _parameters(creator: Any) -> Mapping[str, inspect.Parameter]:
    """A class is read by its constructor, since TorchRL's metaclass hides that."""
    return inspect.signature(creator.__init__ if isinstance(creator, type) else creator).parameters  # type: ignore[misc]


def _makes_a_batch(registered: Registered) -> bool:
    """A class tells by its ancestors, and a function by needing `num_envs`. Others show once made."""
    creator = lookup.creator_of(registered.entry_point)
    if isinstance(creator, type):
        return lookup.is_batch(creator)
    size = _parameters(creator).get("num_envs")
    return bool(size and size.default is size.empty and "num_envs" not in registered.kwargs)


class BatchFactory(EnvFactory):
    takes_workers = False

    @staticmethod
    def takes(registered: Registered) -> bool:
        if registered.entry_point is None or MODE in registered.kwargs:
            return True
        try:
            with lookup.first_making(registered, {}):
                return _makes_a_batch(registered)
        except CAUGHT:  # the factory of single envs will name the fault
            return False

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        if "num_envs" in env_kwargs:
            raise EnvError("data.env_kwargs cannot have num_envs: set data.num_envs and data.num_eval_envs")
        self._registered = registered
        self._env_kwargs = env_kwargs
        self._wrappers = wrappers
        self._limit = (registered.kwargs | env_kwargs).get("max_episode_steps", registered.max_episode_steps)
        self._unapplied_limit: int | None = None
        self._draws = DrawWatch()
        spare = [self._create(_TRIAL_ENVS)]
        self._use = GlobalUse(when_made=bool(self._draws.used()))
        self._kind = self._back_end_of(spare[0])

        def make(num_envs: int) -> Any:
            return spare.pop() if spare else self._create(num_envs)

        self._first = envs = self._kind(registered.id, make, _TRIAL_ENVS, NO_USE, self._unapplied_limit)
        limit = envs.spec.max_episode_steps or self._limit
        self.spec = dataclasses.replace(envs.spec, max_episode_steps=limit)
        self.spaces = envs.spaces

    def try_out(self, depth: Depth) -> None:
        with contextlib.closing(vars(self).pop("_first")) as envs:
            self.findings = try_out(envs, depth)
            running, fixed = envs.running_normalizer_name(), envs.fixed_statistics()
        self._use = self._use._replace(names=self._draws.used() if depth == "step" else self._draws.names)
        self.running_normalizer_name = running
        if fixed and not running and depth != "none":
            with contextlib.closing(self._hold(1)) as second:
                second.reset(0)
                self.running_normalizer_name = fitted_anew(fixed, second.fixed_statistics())

    def _back_end_of(self, env: object) -> type[BatchedEnvAdapter]:
        if lookup.is_torchrl(type(env)):
            from rollforge.envs.backends.torchrl import TorchRLEnvs

            return TorchRLEnvs
        if not isinstance(env, gym.vector.VectorEnv):
            raise EnvError(
                f"{self._registered.id} must be a Gymnasium VectorEnv or a TorchRL EnvBase to step a batch, "
                f"but is a {type(env).__name__}"
            )
        return GymnasiumVectorEnvs

    def _create(self, num_envs: int, device: str = "cpu", **further: Any) -> Any:
        registered, arguments = self._registered, self._env_kwargs | further
        with lookup.first_making(registered, self._env_kwargs):
            if arguments.pop(MODE, registered.kwargs.get(MODE, "vector_entry_point")) == "vector_entry_point":
                env = self._from_entry_point(registered.kwargs | arguments, num_envs, device)
            else:
                env = gym.make_vec(registered.id, num_envs, **self._env_kwargs, **further)
        if self._wrappers and lookup.is_torchrl(type(env)):
            raise EnvError(f"data.wrappers does not apply to {registered.id}: give it TorchRL's transforms")
        with blaming("one of data.wrappers"):
            return wrap(env, self._wrappers, gym.vector.VectorWrapper)

    def _from_entry_point(self, arguments: dict[str, Any], num_envs: int, device: str) -> Any:
        """Each of the size, the time limit and the learner's device is passed if the entry point takes it."""
        registered = self._registered
        if MODE in self._env_kwargs and not registered.vector_entry_point:
            raise EnvError(f"{registered.id} has no vector_entry_point: remove data.env_kwargs.{MODE}")
        creator = lookup.creator_of(registered.vector_entry_point or registered.entry_point)
        named = set(_parameters(creator))
        if registered.vector_entry_point and any(
            x.kind is x.VAR_KEYWORD for x in _parameters(creator).values()
        ):
            named |= {"num_envs", "max_episode_steps"}
        offered = {"num_envs": num_envs} if "num_envs" in named else {"batch_size": (num_envs,)}
        offered |= {"device": arguments.get("device", device)}
        offered |= {"max_episode_steps": self._limit} if self._limit else {}
        self._unapplied_limit = None if "max_episode_steps" in named else self._limit
        given = {name: value for name, value in arguments.items() if name not in (MODE, "max_episode_steps")}
        given |= {name: value for name, value in offered.items() if name in named}
        return call_with_lists(lambda converted: creator(**converted), given, creator)[0]

    def _hold(self, num_envs: int, device: str = "cpu", **further: Any) -> BatchedEnvAdapter:
        def make(count: int) -> Any:
            return self._create(count, device, **further)

        return self._kind(self._registered.id, make, num_envs, self._use, self._unapplied_limit)

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        envs = self._hold(num_envs, resources.device)
        envs.expects_no_mask = resources.expects_no_mask
        return envs

    def make_filmed(self, index: int) -> VectorEnv:
        if self._kind is not GymnasiumVectorEnvs:
            raise EnvError("a TorchRL env cannot be drawn")
        silence_pygame()
        return self._hold(1, render_mode="rgb_array")

    def try_two(self) -> None:
        with contextlib.closing(self._hold(1)) as first, contextlib.closing(self._hold(1)) as second:
            second.reset(0)
            require_apart([first, second], self)

    @property
    def goal_rules(self) -> GoalRules:
        raise EnvError(
            f"hindsight needs single Gymnasium envs, for their compute_reward and info, "
            f"but {self._registered.id} steps a batch itself"
        )
