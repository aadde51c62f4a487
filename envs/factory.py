"""From an env id to a vector env: the checks, and the choice of back end."""

import contextlib
import dataclasses
import difflib
import functools
import importlib
import inspect
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import gymnasium as gym

from rollforge.envs.base import EnvError, VectorEnv
from rollforge.envs.in_process import InProcessEnvs, check_interface
from rollforge.envs.mujoco_tasks import TASKS, Task
from rollforge.envs.spaces import describe
from rollforge.envs.workers import Maker, WorkerEnvs
from rollforge.envs.wrappers import Wrapper, wrap

log = logging.getLogger("rollforge")

_CHEAP_ENVS = ("gymnasium.envs.classic_control", "gymnasium.envs.toy_text", "rollforge.")
_MIN_CORES_FOR_WORKERS = 4  # on two cores, workers are slower than a loop even for MuJoCo

gym.register("rollforge/PointMass-v0", "rollforge.envs.point_mass:PointMass", max_episode_steps=100)
gym.register("rollforge/Recall-v0", "rollforge.envs.small_tasks:Recall")
gym.register("rollforge/Catch-v0", "rollforge.envs.small_tasks:Catch")
gym.register("rollforge/BaitedCorridor-v0", "rollforge.envs.small_tasks:BaitedCorridor", max_episode_steps=40)


class EnvFactory:
    """Checks an env once, on a spare copy, and then makes vector envs of it."""

    def __init__(self, env_id: str, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper] = ()) -> None:
        registered, self._wrappers = _find(env_id), wrappers
        self._entry_point, self._task = str(registered.entry_point), None
        if self._entry_point.startswith("ale_py"):
            self._kind, self._make = "Atari emulators", _atari_maker(registered, env_kwargs, wrappers)
            self.spec = self._make(1).spec
            return
        with contextlib.closing(_make(registered, env_kwargs)) as env:
            assert env.spec is not None
            recipe, wrapped = env.spec, wrap(env, wrappers)
            self.spec = describe(wrapped)
            check_interface(wrapped)
            self._task = self._batched_task(env, recipe)
        self._kind = "Gymnasium"
        self._make = functools.partial(InProcessEnvs, functools.partial(_make_again, recipe, wrappers))
        if self._task:
            low, high = self._task.alive_bounds(self.spec.observation_size).tolist()
            self.spec = dataclasses.replace(self.spec, alive_bounds=(tuple(low), tuple(high)))

    def _batched_task(self, env: gym.Env[Any, Any], recipe: gym.envs.registration.EnvSpec) -> Task | None:
        entry_point = recipe.entry_point
        if not isinstance(entry_point, str) or entry_point not in TASKS:
            return None
        parameters = inspect.signature(type(env.unwrapped)).parameters
        settings = {name: value.default for name, value in parameters.items() if name != "xml_file"}
        lacking = [name for name in recipe.kwargs if name not in settings]
        lacking += [wrapper.name for wrapper in recipe.additional_wrappers] + ["wrappers"] * bool(
            self._wrappers
        )
        if lacking:
            log.info(f"Batched MuJoCo lacks {', '.join(lacking)}, so Gymnasium's own, slower env is used.")
            return None
        return TASKS[entry_point](env.unwrapped.model, settings | recipe.kwargs)  # type: ignore[attr-defined]

    def make(
        self, num_envs: int, cores: int = 1, num_workers: int | None = None, timeout: float | None = None
    ) -> VectorEnv:
        """Return the fastest back end for `cores` cores, or Gymnasium's env if `num_workers` is given."""
        if num_workers is None and self._task:
            from rollforge.envs.mujoco_batch import BatchedMujoco

            return BatchedMujoco(self._task, self.spec, num_envs, cores)
        if num_workers is None:
            cheap = self._entry_point.startswith(_CHEAP_ENVS)
            num_workers = 0 if cheap or num_envs == 1 or cores < _MIN_CORES_FOR_WORKERS else cores
        if num_workers:
            return WorkerEnvs(self._make, num_envs, num_workers, self._kind, timeout)
        return self._make(num_envs)


def _import_atari() -> ModuleType:
    try:
        return importlib.import_module("rollforge.envs.atari")
    except ImportError as error:
        raise EnvError(
            f"Atari needs an extra: in the checkout, run pip install '.[atari]' ({error})"
        ) from error


def _atari_maker(
    registered: gym.envs.registration.EnvSpec, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
) -> Maker:
    if wrappers:
        raise EnvError("data.wrappers does not apply to Atari: its preprocessing is set by data.env_kwargs")
    atari = _import_atari()
    return functools.partial(atari.AtariEnvs, atari.AtariSettings.of(registered.kwargs, env_kwargs))


def _make_again(recipe: gym.envs.registration.EnvSpec, wrappers: Sequence[Wrapper]) -> gym.Env[Any, Any]:
    with _quiet_mujoco(recipe):
        return wrap(gym.make(recipe), wrappers)


def _find(env_id: str) -> gym.envs.registration.EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            remedy = ". In the checkout, run pip install '.[minigrid]'" * (module == "minigrid")
            raise EnvError(
                f"cannot import {module!r}, the module of env {env_id!r}: {error}{remedy}"
            ) from error
    if name not in gym.registry and re.match(r"ALE/|\w+NoFrameskip", name):
        _import_atari()
    elif name not in gym.registry and name.endswith(("-v0", "-v4")):  # such as Pong-v4
        with contextlib.suppress(EnvError):
            _import_atari()
    old = re.fullmatch(r"(\w+)-v[0-3]", name)
    newest = gym.registry.get(f"{old[1]}-v5") if old else None
    if newest and "mujoco" in str(newest.entry_point):
        raise EnvError(f"{name} is no longer part of Gymnasium: use {newest.id}")
    if name in gym.registry:
        return gym.registry[name]
    stem = re.sub(r"-v\d+$", "", name)
    latest = {spec.id.rpartition("-v")[0].lower() or spec.id: spec.id for spec in gym.registry.values()}
    nearest = difflib.get_close_matches(stem.lower(), latest, n=1, cutoff=0.7)
    hint = f"did you mean {latest[nearest[0]]}?" if nearest else "for your own env, write my_module:MyEnv-v0"
    raise EnvError(f"unknown env id {env_id!r}: {hint}")


def _make(registered: gym.envs.registration.EnvSpec, env_kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    try:
        with _quiet_mujoco(registered), warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return gym.make(registered.id, **{"disable_env_checker": True, **env_kwargs})
    except (TypeError, ValueError, ImportError, OSError, gym.error.Error) as error:
        cause = str(error).split(" was raised from the environment creator")[0]
        raise EnvError(f"cannot make {registered.id} with env_kwargs {env_kwargs}: {cause}") from error


@contextlib.contextmanager
def _quiet_mujoco(recipe: gym.envs.registration.EnvSpec) -> Iterator[None]:
    """Gymnasium's own models use deprecated attributes, which MuJoCo would report in a log file."""
    if not str(recipe.entry_point).startswith("gymnasium.envs.mujoco"):
        yield
        return
    import mujoco

    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(log.debug)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(previous)
