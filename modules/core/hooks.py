"""How callbacks join an algorithm, without either naming the other's class.

A Lightning callback may implement any of these protocols, and `on_env_step` (`datamodules/protocols.py`).
They are called in the order of `trainer.callbacks`.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias, runtime_checkable

import torch
from lightning.pytorch import Callback
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.optimizer import Adam, store_by_name

AnyAlgorithm: TypeAlias = Any
"""An `Algorithm`. That class calls these hooks, so this module cannot import it."""


@runtime_checkable
class PairingCheck(Protocol):
    def check_pairing(self, algorithm: AnyAlgorithm) -> None:
        """Refuse an algorithm, or its data module or env, before the run has written anything."""


@runtime_checkable
class ChunkHook(Protocol):
    def on_chunk(self, algorithm: AnyAlgorithm, chunk: TensorDict) -> None:
        """Change fresh experience, [B, T], in place, before it is stored or learned from."""


@runtime_checkable
class RewardHook(Protocol):
    def on_reward(self, steps: TensorDict) -> Tensor:
        """Return a new reward for each step, fresh or replayed, and change nothing."""


def reward_fields(hook: RewardHook) -> tuple[str, ...]:
    """Return the entries of a chunk that `on_reward` reads, beside those of a plain transition."""
    return getattr(hook, "reward_fields", ())


RewardStage = RewardHook | ChunkHook
"""A callback that has a place in the reward pipeline."""


@runtime_checkable
class UpdateHook(Protocol):
    def before_updates(self, algorithm: AnyAlgorithm) -> None:
        """Run once per iteration, after the chunk is stored and before the gradient steps."""


@runtime_checkable
class SampleHook(Protocol):
    def on_sample(self, algorithm: AnyAlgorithm, batch: TensorDict) -> None:
        """Change transitions drawn from a replay, [updates, batch size], in place. They are copies."""


@runtime_checkable
class RewardModel(Protocol):
    """A reward that takes the place of the env's. Evaluation judges the policy by it."""

    def learned_reward(self, transitions: Mapping[str, Tensor]) -> Tensor:
        """Return one reward per transition, for any batch shape."""


@runtime_checkable
class RevisedReward(Protocol):
    """A learned reward that new evidence may overturn. Returns under different revisions do not compare."""

    @property
    def reward_revision(self) -> int: ...

    @property
    def is_being_revised(self) -> bool:
        """Whether a reward that was stored earlier in the run may differ from today's."""


@runtime_checkable
class WorldModel(Protocol):
    """A learned env, ready from the first `before_updates` that is followed by an update."""

    @property
    def horizon(self) -> int:
        """How many steps a rollout should take now."""

    def step(self, observation: Tensor, action: Tensor, draw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reward [N], the next observation [N, O] and terminated [N], always finite.

        It is differentiable, and can be compiled. `action` is raw, as in the replay. `draw`, a scalar
        uniform on [0, 1), is its only randomness.
        """

    def tensors(self) -> Iterator[Tensor]:
        """Yield every tensor that `step` reads. They may change only in place."""


@runtime_checkable
class PolicyCompanion(Protocol):
    """A callback that adds to what the policy sees, and so is restored wherever the policy acts."""

    @property
    def state_key(self) -> str: ...

    def attach(self, algorithm: AnyAlgorithm, device: torch.device) -> None:
        """Make the networks, without a Trainer."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...

    def exported_state_size(self) -> int:
        """Return how many numbers of an exported policy's `state` are this callback's."""

    def exported_score(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return what it adds for the observations just reached, [B], and its next state.

        The state is 0 at an episode's start. This call is exported with the policy.
        """


@runtime_checkable
class NeedsMemory(Protocol):
    """A callback that will allocate much. A run that cannot fit is refused before it starts."""

    def memory_needs(self, spec: EnvSpec) -> Needs:
        """Return the bytes that one rank is sure to need, by the setting that they grow with."""


def network_needs(owner: object, sizes: Sequence[int], rows: int, members: int = 1) -> dict[str, int]:
    """Return the memory for training perceptrons of these layer sizes with Adam, on batches of `rows`."""
    name, weights = type(owner).__name__, sum(a * b for a, b in itertools.pairwise(sizes))
    settings = f"the hidden_sizes of {name}"
    if members > 1:
        settings += " or its members"
    return {
        settings: 16 * members * weights,
        f"the batch_size of {name}": 4 * members * rows * sum(sizes),
    }


class AuxiliaryModel(Callback):
    """Holds a network, its optimiser and a generator per rank, and checkpoints all three."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a resume cannot change."""

    def attach(self, algorithm: AnyAlgorithm, device: torch.device) -> None:
        """Make the network. The algorithm calls this once, in its `setup`."""
        raise NotImplementedError

    def adopt(self, network: nn.Module, optimizer: Adam, purpose: str) -> None:
        """Take charge of a new network and of its optimiser."""
        self._network = network
        self.optimizer = optimizer
        store_by_name(optimizer, network)
        self.generator: torch.Generator = generator_for(purpose, ranks.rank())

    def tensors(self) -> Iterator[Tensor]:
        yield from self._network.parameters()
        yield from self._network.buffers()

    def model_state(self) -> dict[str, Any]:
        """Return the part of the state that all ranks share."""
        return {"network": self._network.state_dict(), "optimizer": self.optimizer.state_dict()}

    def state_dict(self) -> dict[str, Any]:
        return self.model_state() | {"generators": ranks.gather(self.generator.get_state())}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._network.load_state_dict(state_dict["network"])
        self.optimizer.load_state_dict(state_dict["optimizer"])
        generator = ranks.own_share(state_dict["generators"])
        if generator is not None:
            self.generator.set_state(generator.clone())
