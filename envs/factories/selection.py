"""From an env id to the factory of its vector envs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rollforge.envs.arguments import unmarked
from rollforge.envs.factories import lookup
from rollforge.envs.factories.atari import AtariFactory
from rollforge.envs.factories.base import Depth, EnvFactory
from rollforge.envs.factories.batches import BatchFactory
from rollforge.envs.factories.gymnasium_envs import GymnasiumFactory
from rollforge.envs.factories.mujoco_tasks import MujocoTaskFactory
from rollforge.envs.factories.rotation import RotationFactory
from rollforge.envs.wrappers import Wrapper

FACTORIES: tuple[type[EnvFactory], ...] = (
    AtariFactory,
    RotationFactory,
    MujocoTaskFactory,
    BatchFactory,
    GymnasiumFactory,
)
"""The first that takes an env gets it."""


def factory_for(
    env_id: str, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper] = (), trial: Depth = "step"
) -> EnvFactory:
    """Return the factory of an env, which has been made once and tried as far as `trial` allows."""
    registered = lookup.find(env_id)
    asked = dataclasses.replace(registered, kwargs=registered.kwargs | unmarked(env_kwargs))
    kind = next(each for each in FACTORIES if each.takes(asked))
    arguments = registered, unmarked(env_kwargs), unmarked(list(wrappers))
    try:
        factory = kind(*arguments)
    except lookup.MadeABatch:
        factory = BatchFactory(*arguments)
    factory.try_out(trial)
    return factory
