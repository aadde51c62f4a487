"""From an env id to its entry in Gymnasium's registry, and from that to one env."""

import contextlib
import dataclasses
import difflib
import functools
import importlib
import re
import warnings
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import gymnasium as gym

from rollforge.envs.arguments import call_with_lists
from rollforge.envs.base import EnvError
from rollforge.envs.errors import CAUGHT, blame, blaming
from rollforge.envs.wrappers import Wrapper, wrap


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(f"rollforge.envs.{module}")
    except ImportError as error:
        raise EnvError(
            f"this env needs an extra: in the checkout, run pip install '.[{extra}]' ({error})"
        ) from error


def make_again(recipe: gym.envs.registration.EnvSpec, wrappers: Sequence[Wrapper]) -> gym.Env[Any, Any]:
    with _quiet_mujoco(recipe), blaming(f"{recipe.id}, when it was made,"):
        return wrap(gym.make(recipe), wrappers)


def _register_dm_control() -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW's, where there is no display
            for module in ("dm_control", "shimmy"):
                importlib.import_module(module)
    except ImportError as error:
        raise EnvError(
            f"this env needs an extra: in the checkout, run pip install '.[dm-control]' ({error})"
        ) from error


def creator_of(entry_point: Any) -> Any:
    """Return the class or function that an entry point names."""
    return (
        gym.envs.registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    )


def find(env_id: str) -> gym.envs.registration.EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except (ImportError, TypeError) as error:
            remedy = ". In the checkout, run pip install '.[minigrid]'" if module == "minigrid" else ""
            raise EnvError(
                f"cannot import {module!r}, the module of env {env_id!r}: {error}{remedy}"
            ) from error
        except CAUGHT as error:
            raise blame(error, f"importing {module}")  # noqa: B904
    if name not in gym.registry and name.startswith("dm_control/"):
        _register_dm_control()
    if name not in gym.registry and re.match(r"ALE/|\w+NoFrameskip", name):
        import_extra("backends.atari", "atari")
    elif name not in gym.registry and name.endswith(("-v0", "-v4")):  # such as Pong-v4
        with contextlib.suppress(EnvError):
            import_extra("backends.atari", "atari")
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


@contextlib.contextmanager
def first_making(registered: gym.envs.registration.EnvSpec, env_kwargs: dict[str, Any]) -> Iterator[None]:
    """Turn a failure to make an env into a message that has the user's arguments."""
    with blaming(f"{registered.id}, when it was made,"):
        try:
            with _quiet_mujoco(registered), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                yield
        except (TypeError, ValueError, ImportError, OSError, gym.error.Error) as error:
            cause = str(error).split(" was raised from the environment creator")[0]
            raise EnvError(f"cannot make {registered.id} with env_kwargs {env_kwargs}: {cause}") from error


class MadeABatch(EnvError):
    """A function that was taken for the entry point of a single env has returned a batch."""


def is_torchrl(kind: type) -> bool:
    return any(each.__name__ == "EnvBase" and each.__module__.startswith("torchrl.") for each in kind.__mro__)


def is_batch(kind: type) -> bool:
    return issubclass(kind, gym.vector.VectorEnv) or is_torchrl(kind)


def make_first(registered: gym.envs.registration.EnvSpec, env_kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
    """Make a single env. Its `spec` has the arguments that worked, but not the registered entry point."""
    with first_making(registered, env_kwargs):
        creator = creator_of(registered.entry_point)

        @functools.wraps(creator)
        def create(**arguments: Any) -> Any:
            env = creator(**arguments)
            if is_batch(type(env)):
                with contextlib.suppress(RuntimeError):  # TorchRL's refuse to close before they have started
                    env.close()
                raise MadeABatch(f"{registered.id} steps a batch")
            return env

        entry_point: Any = creator if isinstance(creator, type) else create
        recipe = dataclasses.replace(registered, entry_point=entry_point)
        return call_with_lists(
            lambda given: gym.make(recipe, **{"disable_env_checker": True, **given}), env_kwargs, creator
        )[0]


def _quiet_mujoco(recipe: gym.envs.registration.EnvSpec) -> contextlib.AbstractContextManager[None]:
    if not str(recipe.entry_point).startswith("gymnasium.envs.mujoco"):
        return contextlib.nullcontext()
    from rollforge.envs.mujoco.log import quiet_mujoco

    return quiet_mujoco()
