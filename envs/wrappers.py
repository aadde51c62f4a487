"""Gymnasium wrappers, as a config names them."""

import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym

from rollforge.envs.arguments import call_with_lists
from rollforge.envs.base import EnvError

Wrapper = str | dict[str, Any]
"""A class's path, or {"wrapper": that path, and the class's arguments}."""


def _class_of(path: object, kind: type) -> Any:
    module, _, name = str(path).rpartition(".")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise EnvError(
            f"cannot find the wrapper {path}: write module.Class, "
            f"or {{wrapper: module.Class, argument: value}} ({error})"
        ) from error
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
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers_of(env.env)


def keeper_of_statistics(env: Any) -> str:
    """Return the name of a layer that normalises by running statistics, or an empty text."""
    for layer in layers_of(env):
        moments = any(type(each).__name__ == "RunningMeanStd" for each in vars(layer).values())
        if moments and vars(layer).get("_update_running_mean", True):
            return type(layer).__name__
    return ""


def statistics_refusal(name: object) -> EnvError:
    return EnvError(
        f"{name} keeps statistics that evaluation and checkpoints would lack: "
        "remove it, and set model.normalize_observations or model.normalize_values instead"
    )


def wrap(env: gym.Env[Any, Any], wrappers: Sequence[Wrapper], kind: type = gym.Wrapper) -> gym.Env[Any, Any]:
    """Apply wrappers, the innermost first."""
    for entry in wrappers:
        arguments = {"wrapper": entry} if isinstance(entry, str) else dict(entry)
        wrapper = _class_of(arguments.pop("wrapper", None), kind)
        try:
            env = _applied(wrapper, env, arguments)
        except (TypeError, ValueError, AssertionError) as error:
            raise EnvError(
                f"cannot apply the wrapper {wrapper.__name__} with {arguments}: {error!r}"
            ) from error
    return env


class SuccessIfRewarded(gym.Wrapper[Any, Any, Any, Any]):
    """Reports success when an episode terminates with a positive reward, as MiniGrid's do at the goal."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = {"is_success": terminated and float(reward) > 0, **info}
        return observation, reward, terminated, truncated, info
