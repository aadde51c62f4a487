"""The contract between simulators and everything else. `B` is the number of envs."""

import base64
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollforge.common.errors import RollforgeError

Array = NDArray[Any]


class EnvError(RollforgeError):
    """An env cannot be made or used. The message is written for the user."""


@dataclass(frozen=True)
class EnvSpec:
    """What a learner needs to know of an env, as plain data.

    Observations, images included, and continuous actions are flat vectors.
    A discrete action is an index from 0.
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
    stacked_frames: int = 1
    """An observation is this many frames, oldest first, so a replay need only store its newest."""
    goal_size: int = 0
    """A goal env's observation is its state, the achieved goal and the desired one, in that order."""
    tasks: tuple[str, ...] = ()
    """The names of a multi-task env's tasks. Its observation ends with the index of one."""
    held_out_tasks: int = 0
    """How many of the last tasks are only evaluated."""
    task_origin: str = ""
    """Where the tasks come from, in words for the user."""

    @property
    def state_size(self) -> int:
        return self.observation_size - 2 * self.goal_size - bool(self.tasks)

    @property
    def achieved_goal(self) -> slice:
        return slice(self.state_size, self.state_size + self.goal_size)

    @property
    def desired_goal(self) -> slice:
        return slice(self.state_size + self.goal_size, self.state_size + 2 * self.goal_size)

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
    """[B] each, NaN where not reported: `success`, and `distance` along x."""
    place: Array | None = None
    """[B, 3], the room, x and y that were reached, in a game that has rooms."""


class VectorEnv(ABC):
    """`num_envs` copies of one env that step together."""

    spec: EnvSpec
    num_envs: int
    backend: str
    """How the envs run, in words for the user."""
    frame_rate: float = 25
    """Env steps per second, in a video."""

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
