"""What the data side knows of an algorithm and of its callbacks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.envs.base import Array, Step

Arrays = dict[str, Array]
Tensors = dict[str, torch.Tensor]

TRANSITION = ("observation", "action", "reward", "next_observation", "terminated")


class Policy(Protocol):
    def act(self, inputs: Arrays, memory: Arrays, explore: bool) -> Arrays:
        """Choose one action per env. Every array has one row per env.

        Args:
            inputs: `observation` (float32), `is_first` (an episode starts here), and whatever
                `on_env_step` callbacks add.
            memory: The policy's own per-env state, which it updates in place. It starts empty.
                Its owner saves it, and evaluation has another.
            explore: Sample an action. If false, no generator may be used.

        Returns:
            `env_action`, which is sent to the envs. Every other entry, the raw `action` among
            them, is stored in the chunk.
        """


class Learner(Policy, Protocol):
    """The policy that is being trained."""

    total_steps: int | None

    @property
    def takes_tensors(self) -> bool:
        """Whether `act` also goes from and to tensors on the policy's device, without waiting for it."""


class FastSteps(Protocol):
    def __call__(
        self, steps: int, like: Arrays, info: Arrays, inputs: Arrays, memory: Arrays
    ) -> tuple[Arrays, Arrays] | None:
        """Take many exploring steps at once, or none if it cannot.

        Args:
            steps: How many.
            like: The transitions of the step before them.
            info: That step's numbers.
            inputs: What the policy sees first. Its entries are replaced, as are those of `memory`.
            memory: The policy's state.

        Returns:
            The transitions and the numbers, [steps, envs, ...] each. Rewards are float64.
        """


class StepContext(NamedTuple):
    """One step of every env, as `on_env_step` sees it."""

    step: Step
    """Its `info` has every number that the envs reported, by key. A key that none has reads as NaN.

    Where it has `idle`, the marked envs were only reset, and their rows of `transition` will not be stored.
    """
    transition: Arrays
    """What the chunk will store. Entries may be added."""
    inputs: Arrays
    """What the policy will see next. Entries may be added; the first step after a restart lacks them."""
    memory: Arrays
    """Per-env state, shared with the policy. It is checkpointed, and evaluation has its own."""
    training: bool


def with_missing_info(step: Step) -> Step:
    """Return a step whose `info` reads as NaN under every key that no env has reported."""
    return step._replace(info=defaultdict(lambda: np.full(len(step.reward), np.nan), step.info))


@runtime_checkable
class EnvStepHook(Protocol):
    def on_env_step(self, context: StepContext) -> None:
        """See each step, in training and in evaluation. An algorithm may implement this too."""


class Replay(Protocol):
    """A store of past experience. It keeps whichever fields of a chunk it was told to."""

    def __len__(self) -> int:
        """Return the env steps that it holds."""

    @property
    def can_sample(self) -> bool: ...

    def add(self, chunk: TensorDict) -> None:
        """Store fresh experience, [num_envs, chunk_steps]."""

    def sample(self, shape: tuple[int, ...], generator: torch.Generator) -> TensorDict:
        """Draw a batch of that shape. It is a copy."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Sequences:
    """A sequence is `length` learning steps, and one starts at every `period`-th step of an episode.

    It comes with the `burn_in` steps before it, and the observation after it. It never crosses an episode's
    end, and one that opens its episode has no burn-in.
    """

    burn_in: int
    length: int
    period: int


class ReplayUser(Protocol):
    """An algorithm that says what it needs of a replay."""

    replayed_fields: tuple[str, ...]
    priority_exponent: float
    sequences: Sequences | None


class TransitionReplay(Replay, Protocol):
    """A replay whose samples are single transitions."""

    def sample_windows(self, shape: tuple[int, ...], steps: int, generator: torch.Generator) -> TensorDict:
        """Draw transitions, each with those that followed it: [steps, *shape].

        `continues` is false at an episode's last stored step. The entries after that one mean nothing.
        """


@runtime_checkable
class HoldsReplay(Protocol):
    """An owner of state so large that only `last.ckpt` carries it."""

    def replay_state_dict(self) -> dict[str, Any]: ...

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        """Restore this rank's replay. None means that the checkpoint has none."""
