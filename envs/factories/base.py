"""What every factory of vector envs offers."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import gymnasium as gym

from rollforge.envs.backends.workers import Maker, WorkerEnvs
from rollforge.envs.base import Array, EnvError, EnvSpec, MaskSource, VectorEnv
from rollforge.envs.factories.around_policy import AroundPolicy
from rollforge.envs.goals import GoalRules
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space
from rollforge.envs.wrappers import Wrapper

Registered = gym.envs.registration.EnvSpec

_MIN_CORES_FOR_WORKERS = 4  # on two cores, workers are slower than a loop even for MuJoCo


@dataclasses.dataclass(frozen=True)
class Resources:
    cores: int = 1
    num_workers: int | None = None
    """Null chooses the fastest back end."""
    timeout: float | None = None
    device: str = "cpu"
    """The learner's, for a back end that can simulate there."""
    keep_info: bool = False
    """Whether each `Step` must have `infos`."""
    expects_no_mask: bool = False
    """Whether an action mask that turns up in an env's `info` must stop the run."""


ONE_CORE = Resources()

Depth = Literal["none", "reset", "step"]
"""How far an env may be tried before it is used. A real robot moves at a reset, and at a step."""


@dataclasses.dataclass(frozen=True)
class Findings:
    """What the trial of an env has shown."""

    masks: Mapping[MaskSource, int] | None = dataclasses.field(default_factory=dict)
    """The length of each action mask beside the observation, or None if nobody has looked."""
    observations: Array | None = None
    """Those that it gave, [N, O]."""


class EnvFactory:
    """Has checked one env, and makes vector envs of it."""

    spec: EnvSpec
    spaces: tuple[Space, Space]
    """Of observations and of actions, as the env itself has them."""
    takes_workers = True
    running_normalizer_name = ""
    """The name of a part of the env that normalises by statistics of its own, if it has one."""
    findings = Findings()

    def __init__(
        self, registered: Registered, env_kwargs: dict[str, Any], wrappers: Sequence[Wrapper]
    ) -> None:
        if wrappers:
            raise EnvError(
                f"data.wrappers does not apply to {registered.id}: data.env_kwargs has its options"
            )

    @staticmethod
    def takes(registered: Registered) -> bool:
        """Whether this factory is the one for an entry of Gymnasium's registry, with the user's arguments."""
        raise NotImplementedError

    def make(self, num_envs: int, resources: Resources = ONE_CORE, held_out: bool = False) -> VectorEnv:
        """With `held_out`, a multi-task env's tasks include those that are only evaluated."""
        raise NotImplementedError

    def make_filmed(self, index: int) -> VectorEnv:
        """Return one env that can `render`, with the task of evaluation's env `index`."""
        raise NotImplementedError

    def try_out(self, depth: Depth) -> None:
        """Try the env that the constructor has opened, if it has opened one, and close it."""

    def try_two(self) -> None:
        """Raise an `EnvError` if two of the env cannot run side by side in this process."""

    @property
    def offered_masks(self) -> dict[MaskSource, int]:
        """The length of each action mask that the env has, the preferred source first."""
        size = self.spec.observed_mask_size
        return {**({"observation": size} if size else {}), **(self.findings.masks or {})}

    @functools.cached_property
    def codec(self) -> Codec:
        """Translates between the env's own values and those of its vector envs."""
        return Codec(*self.spaces, self.spec.groups)

    def controller(self, unread_groups: Collection[str]) -> dict[str, Any]:
        """Return plain data that a robot's controller needs beside the policy. An export carries it."""
        return {}

    def around_policy(self, controller: dict[str, Any]) -> AroundPolicy | None:
        """Return what an export must add to the policy, given the `controller` of training."""
        return None

    @property
    def settled_kwargs(self) -> dict[str, Any]:
        """Arguments that the env has derived from the others, and that must stay for a policy to fit it."""
        return {}

    def steer(self, shares: Array) -> str:
        """Give the envs a command of forward, left and turn, each from -1 to 1, and return it in words.

        An env that takes no commands returns an empty text.
        """
        return ""

    @functools.cached_property
    def goal_rules(self) -> GoalRules:
        """What hindsight needs of a goal env."""
        raise NotImplementedError

    @property
    def surfaces(self) -> Array:
        """Points and normals of each task's object, [tasks, points, 6]."""
        raise EnvError("point clouds need an env with objects, such as rollforge/Hand-v0")


def in_workers(make: Maker, num_envs: int, resources: Resources, kind: str, cheap: bool = False) -> VectorEnv:
    """Make envs in workers if that is asked for or pays, and else in this process."""
    workers, cores = resources.num_workers, resources.cores
    if workers is None:
        workers = 0 if cheap or num_envs == 1 or cores < _MIN_CORES_FOR_WORKERS else cores
    return WorkerEnvs(make, num_envs, workers, kind, resources.timeout) if workers else make(num_envs)
