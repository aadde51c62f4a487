"""The spaces of an env that does not exist here, such as the plant that a log came from."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rollforge.envs.base import EnvError, VectorEnv
from rollforge.envs.factories.base import ONE_CORE, EnvFactory, Findings, Resources
from rollforge.envs.spaces.layout import Space, describe_spaces

NO_ENV = "this run has learned from a recording alone, so it has no env to play in: give --data.env_id"


class SpacesOnly(EnvFactory):
    """Makes no envs. `mask_size` is the length of an action mask that comes beside the observation."""

    def __init__(self, observations: Space, actions: Space, mask_size: int = 0) -> None:
        self.spaces = observations, actions
        self.spec = describe_spaces(observations, actions)
        self.findings = Findings({"info": mask_size} if mask_size else {})
        self._mask_size = mask_size

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        raise EnvError(NO_ENV)

    def make_filmed(self, index: int) -> VectorEnv:
        raise EnvError(NO_ENV)

    def state_dict(self) -> dict[str, Any]:
        return {"spaces": [_as_data(each) for each in self.spaces], "mask_size": self._mask_size}

    @staticmethod
    def from_state_dict(state: dict[str, Any]) -> "SpacesOnly":
        observations, actions = map(_as_space, state["spaces"])
        return SpacesOnly(observations, actions, state["mask_size"])


def _as_data(space: Space) -> list[Any]:
    """Return a space's kind and its arguments, as plain data."""
    if isinstance(space, spaces.Dict):
        return ["Dict", [[key, _as_data(part)] for key, part in space.items()]]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", [_as_data(part) for part in space]]
    if isinstance(space, spaces.Box):
        ends = [(x.flat[0] if np.unique(x).size == 1 else x).tolist() for x in (space.low, space.high)]
        return ["Box", *ends, list(space.shape), str(space.dtype)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    return ["MultiBinary", list(space.shape or ())]


def _as_space(data: list[Any]) -> Space:
    match data:
        case ["Dict", parts]:
            return spaces.Dict([(key, _as_space(part)) for key, part in parts])
        case ["Tuple", parts]:
            return spaces.Tuple(map(_as_space, parts))
        case ["Box", low, high, shape, dtype]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case ["MultiDiscrete", sizes, starts]:
            return spaces.MultiDiscrete(sizes, start=starts)
        case ["Discrete", size, start]:
            return spaces.Discrete(size, start=start)
    return spaces.MultiBinary(data[1])
