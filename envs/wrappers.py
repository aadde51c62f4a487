"""Gymnasium wrappers, as a config names them."""

import importlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.arguments import call_with_lists
from rollforge.envs.base import Array, EnvError

Wrapper = str | dict[str, Any]
"""A class's path, or {"wrapper": that path, and the class's arguments}."""


def _path_of(entry: Wrapper) -> object:
    return entry if isinstance(entry, str) else entry.get("wrapper")


def class_of(entry: Wrapper) -> Any:
    """Import what an entry of `data.wrappers` names."""
    path = _path_of(entry)
    module, _, name = str(path).rpartition(".")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise EnvError(
            f"cannot find the wrapper {path}: write module.Class, "
            f"or {{wrapper: module.Class, argument: value}} ({error})"
        ) from error


def _checked_class(entry: Wrapper, kind: type) -> Any:
    path, found = _path_of(entry), class_of(entry)
    if not (isinstance(found, type) and issubclass(found, kind)):
        wanted = "Wrapper" if kind is gym.Wrapper else "vector.VectorWrapper, which a vector env needs"
        raise EnvError(f"{path} is not a subclass of gymnasium.{wanted}")
    if issubclass(found, gym.wrappers.NormalizeObservation | gym.wrappers.NormalizeReward):
        raise statistics_refusal(path)
    return found


def _applied(wrapper: Any, env: gym.Env[Any, Any], arguments: dict[str, Any]) -> Any:
    return call_with_lists(lambda given: wrapper(env, **given), arguments, wrapper)[0]


def layers_of(env: Any) -> Iterator[Any]:
    """Yield an env's wrappers, the outermost first, and then the env itself. It may be a vector env."""
    if not isinstance(env, _MaskIntoInfo | _MasksIntoInfo):
        yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers_of(env.env)


def running_normalizer_name(env: Any) -> str:
    """Return the name of a layer that normalises by running statistics, or an empty text."""
    for layer in layers_of(env):
        moments = any(type(each).__name__ == "RunningMeanStd" for each in vars(layer).values())
        if moments and vars(layer).get("_update_running_mean", True):
            return type(layer).__name__
    return ""


Statistics = dict[str, Array]
"""What an env's parts normalise by, under the name of each part."""


def fixed_statistics(env: Any) -> Statistics:
    """Return the means of the layers whose running statistics have been frozen."""
    return {
        type(layer).__name__: each.mean
        for layer in layers_of(env)
        for each in vars(layer).values()
        if type(each).__name__ == "RunningMeanStd"
    }


def fitted_anew(first: Statistics, second: Statistics) -> str:
    """Return the name of a part whose statistics differ between two envs, or an empty text.

    A batch may repeat them for each of its envs.
    """
    differ = (
        x for x in first.keys() & second if not np.array_equal(np.unique(first[x]), np.unique(second[x]))
    )
    return min(differ, default="")


def statistics_refusal(name: object) -> EnvError:
    return EnvError(
        f"{name} keeps statistics that evaluation and checkpoints would lack: give it constants, "
        "or remove it and set model.normalize_observations or model.normalize_values instead"
    )


def wrap(env: gym.Env[Any, Any], wrappers: Sequence[Wrapper], kind: type = gym.Wrapper) -> gym.Env[Any, Any]:
    """Apply wrappers, the innermost first."""
    for entry in wrappers:
        arguments = (
            {} if isinstance(entry, str) else {name: x for name, x in entry.items() if name != "wrapper"}
        )
        wrapper = _checked_class(entry, kind)
        try:
            env = _applied(wrapper, env, arguments)
        except (TypeError, ValueError, AssertionError) as error:
            raise EnvError(
                f"cannot apply the wrapper {wrapper.__name__} with {arguments}: {error!r}"
            ) from error
    expose_hidden_mask(env)
    return env


class _MaskIntoInfo(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, **arguments: Any) -> Any:
        return _with_mask(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return _with_mask(self.env.step(action))


class _MasksIntoInfo(gym.vector.VectorWrapper):
    def reset(self, **arguments: Any) -> Any:
        return _with_mask(self.env.reset(**arguments))

    def step(self, actions: Any) -> Any:
        return _with_mask(self.env.step(actions))


def _with_mask(result: Any) -> tuple[Any, ...]:
    observation, *rest, info = result
    return observation, *rest, {"action_mask": observation["action_mask"], **(info or {})}


def _observes_mask(env: Any) -> bool:
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        return False
    space = getattr(
        env, "observation_space" if isinstance(env, gym.Env) else "single_observation_space", None
    )
    return isinstance(space, gym.spaces.Dict) and "action_mask" in space.spaces


def expose_hidden_mask(env: Any) -> None:
    """Where a wrapper flattens or drops the observation's action mask, pass that mask on in the `info`."""
    if _observes_mask(env):
        return
    layers = list(layers_of(env))
    for outer, inner in itertools.pairwise(layers):
        if _observes_mask(inner) and not isinstance(inner, gym.wrappers.FrameStackObservation):
            outer.env = (
                _MasksIntoInfo(inner) if isinstance(inner, gym.vector.VectorEnv) else _MaskIntoInfo(inner)
            )
            return
    for member in layers[-1].envs if isinstance(layers[-1], gym.vector.SyncVectorEnv) else ():
        expose_hidden_mask(member)


class SuccessIfRewarded(gym.Wrapper[Any, Any, Any, Any]):
    """Reports success when an episode terminates with a positive reward, as MiniGrid's do at the goal."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = {"is_success": terminated and float(reward) > 0, **info}
        return observation, reward, terminated, truncated, info
