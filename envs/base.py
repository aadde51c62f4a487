"""The contract between simulators and everything else. `B` is the number of envs."""

import base64
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rollforge.common.errors import RollforgeError
from rollforge.envs.spaces.groups import Group, places

Array = NDArray[Any]
Values = TypeVar("Values", bound=Any)
MaskSource = Literal["observation", "info", "method"]


class EnvError(RollforgeError):
    """An env cannot be made or used. The message is written for the user."""


@dataclass(frozen=True)
class EnvSpec:
    """What a learner needs to know of an env, as plain data.

    An observation is one flat vector, with its `groups` side by side. It is uint8 if it is a single image,
    and float32 otherwise. A continuous action is a flat vector, and a discrete one is an index from 0.
    A mixed action is a vector of its continuous entries, and then of an index for each of its choices.
    """

    observation_size: int
    action_size: int
    """The length of a continuous action, or the number of discrete ones."""
    discrete: bool
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()
    max_episode_steps: int | None = None
    alive_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """The episode terminates once the observation leaves (low, high). None if no rule is known."""
    image_shape: tuple[int, int, int] | None = None
    """(channels, height, width), if an observation is uint8 pixels."""
    goal_size: int = 0
    """The size of the groups `achieved_goal` and `desired_goal`, if this is a goal env."""
    tasks: tuple[str, ...] = ()
    """The names of a multi-task env's tasks. The group `task` has the index of one."""
    held_out_tasks: int = 0
    """How many of the last tasks are only evaluated."""
    task_origin: str = ""
    """Where the tasks come from, in words for the user."""
    info_keys: tuple[str, ...] = ()
    """Keys that every step's `info` is known to have. It may have others."""
    groups: tuple[Group, ...] = ()
    """The observation's named parts, in order. By default it is one vector."""
    image_stack: int = 1
    """Each image is this many frames, oldest first. A replay that stores each frame once checks that."""
    action_choices: tuple[int, ...] = ()
    """The options of each discrete choice in an action. A `discrete` action indexes their combination."""
    independent_choices: bool = False
    """Whether the policy makes each of several choices by itself."""
    action_mask: MaskSource | None = None
    """Where the env says which options are allowed."""
    expects_no_mask: bool = False
    """Whether the policy would obey a mask, and the env showed none. One that comes later stops the run."""
    flattened_mask: tuple[int, int] | None = None
    """The start and end of the action mask, in an observation that a wrapper has flattened."""
    pose_group: str = "achieved_goal"
    """The group that ends in an object's orientation, as far as a policy may know it."""
    crops_images: bool = False
    """Whether convolutions leave out the edges that their strides miss, as in weights up to format 3."""

    def __post_init__(self) -> None:
        if not self.groups:
            object.__setattr__(self, "groups", (Group("observation", (self.observation_size,)),))

    @functools.cached_property
    def _places(self) -> dict[str, slice]:
        return places(self.groups)

    def group(self, observation: Values, name: str) -> Values:
        """Return a view of one group of observations: [..., observation_size] -> [..., its size]."""
        part: Values = observation[..., self._places[name]]
        return part

    @property
    def mask_groups(self) -> list[Group]:
        """The groups that hold the action mask, if it is part of the observation."""
        holders = [x for x in self.groups if self.flattened_mask or x.is_named("action_mask")]
        return holders if self.action_mask == "observation" else []

    @property
    def observed_mask_size(self) -> int:
        """The length of the observation's action mask. Of a stack of masks, only the newest counts."""
        if self.flattened_mask:
            return self.flattened_mask[1] - self.flattened_mask[0]
        sizes, options = [x.size for x in self.groups if x.is_named("action_mask")], sum(self.action_choices)
        return options if sizes == [self.image_stack * options] else sum(sizes)

    def mask_in(self, observation: Values) -> Values:
        end = self.flattened_mask[1] if self.flattened_mask else self._places[self.mask_groups[-1].name].stop
        mask: Values = observation[..., end - self.observed_mask_size : end] != 0
        return mask

    @property
    def has_images(self) -> bool:
        """Whether a group is pixels, which a plain perceptron cannot take."""
        return any(group.dtype == "uint8" for group in self.groups)

    @property
    def mixed(self) -> bool:
        """Whether an action has continuous entries and choices, or too many choices for one index."""
        return bool(self.action_choices) and not self.discrete

    @property
    def continuous_size(self) -> int:
        return 0 if self.discrete else self.action_size - len(self.action_choices)

    @property
    def training_tasks(self) -> int:
        return max(1, len(self.tasks) - self.held_out_tasks)

    @property
    def bounded(self) -> Array:
        """Which action entries have real limits. Many envs write float-max to mean none."""
        return (np.abs(self.action_low) < 1e30) & (np.abs(self.action_high) < 1e30)


class Step(NamedTuple):
    """One step of every env. An env whose episode ended has already been reset."""

    next_observation: Array
    """[B, O], where the action led: at an episode's end, its final observation."""
    reward: Array
    terminated: Array
    """[B], the task ended, so nothing follows."""
    truncated: Array
    """[B], the episode was cut short, so its value goes on."""
    observation: Array
    """[B, O], what to act on next: at an episode's end, the first observation of the next one."""
    info: dict[str, Array]
    """[B] each, NaN where not reported: the numbers in the envs' `info`. No later step changes them."""
    idle: Array | None = None
    """[B], the env ignored its action and only began a new episode, so this is no transition.

    Only a batch that resets in the step after an episode's end has it. Until then, its `observation` stays
    the final one.
    """
    infos: Array | None = None
    """[B], a copy of each env's whole `info`, if the envs were made to keep it."""


class VectorEnv(ABC):
    """`num_envs` copies of one env that step together."""

    spec: EnvSpec
    num_envs: int
    backend: str
    """How the envs run, in words for the user."""
    frame_rate: float = 25
    """Env steps per second, in a video."""
    first_index: int = 0
    """What messages call its first env, if it is one worker's share of more."""
    needs_autoreset: Array | None = None
    """[B], the envs whose next step will be `idle`. It is None unless this batch has such steps."""

    @property
    def opened_here(self) -> int:
        """How many objects of the user's env it keeps open in this process."""
        return 1

    @abstractmethod
    def reset(self, seed: int) -> Array:
        """Start env `i` from `seed + i`, and return the observations, [B, O]."""

    @abstractmethod
    def step(self, action: Array) -> Step:
        """Apply actions in the env's own units: [B, A] floats, or [B] indices."""

    @abstractmethod
    def state_dict(self) -> list[dict[str, Any]]:
        """Return each env's mid-episode state, in plain Python types."""

    @abstractmethod
    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        """Restore a state. False means that it could not be reproduced, and `reset` is needed."""

    def action_masks(self, source: MaskSource) -> Array:
        """Return the allowed options, [B, 2, options], at the latest `next_observation` and `observation`.

        It is first called before a step, so that a back end can start to keep the masks of final states.
        """
        raise EnvError(f"this back end cannot read an action mask from the env's {source}")

    def set_progress(self, share: float) -> None:  # noqa: B027
        """Tell a task with a curriculum how much of the run's budget is spent. Until then, all of it is."""

    def in_parts(self) -> Any:
        """Return a step as `StepParts`, if its arithmetic can be recorded. They must have taken one step."""
        return None

    def render(self) -> Array:
        """Return a picture of the first env, [height, width, 3] uint8."""
        raise EnvError("this env cannot be drawn")

    def close(self) -> None:  # noqa: B027
        """Release simulators and processes."""


def pack(array: Array) -> dict[str, Any]:
    """Turn an array into plain types, exactly: NumPy objects do not load with `weights_only=True`."""
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "data": data}


def unpack(packed: dict[str, Any]) -> Array:
    """Invert `pack`."""
    return np.frombuffer(base64.b64decode(packed["data"]), packed["dtype"]).reshape(packed["shape"]).copy()
