"""How callbacks join an algorithm, without either naming the other's class.

A Lightning callback may implement any of these protocols, and `on_env_step` (`datamodules/protocols.py`).
They are called in the order of `trainer.callbacks`.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, runtime_checkable

import torch
from lightning.pytorch import Callback
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge.common import ranks
from rollforge.common.memory import Needs
from rollforge.common.seeds import generator_for
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.optimizer import Adam, store_by_name

if TYPE_CHECKING:
    from rollforge.modules.core.algorithm import Algorithm


@runtime_checkable
class PairingCheck(Protocol):
    def check_pairing(self, algorithm: "Algorithm") -> None:
        """Refuse an algorithm, or its data module or env, before the run has written anything."""


@runtime_checkable
class ChunkHook(Protocol):
    def on_chunk(self, algorithm: "Algorithm", chunk: TensorDict) -> None:
        """Change fresh experience, [B, T], in place, before it is stored or learned from."""


@runtime_checkable
class UpdateHook(Protocol):
    def before_updates(self, algorithm: "Algorithm") -> None:
        """Run once per iteration, after the chunk is stored and before the gradient steps."""


@runtime_checkable
class SampleHook(Protocol):
    def on_sample(self, algorithm: "Algorithm", batch: TensorDict) -> None:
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

    policy_inputs: tuple[str, ...]
    """The names of what it adds, which an exported policy takes as inputs."""

    @property
    def state_key(self) -> str: ...

    def attach(self, algorithm: "Algorithm", device: torch.device) -> None:
        """Make the networks, without a Trainer."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


@runtime_checkable
class NeedsMemory(Protocol):
    """A callback that will allocate much. A run that cannot fit is refused before it starts."""

    def memory_needs(self, spec: EnvSpec) -> Needs:
        """Return the bytes that one rank is sure to need, by the setting that they grow with."""


def network_needs(owner: object, sizes: Sequence[int], rows: int, members: int = 1) -> dict[str, int]:
    """Return the memory for training perceptrons of these layer sizes with Adam, on batches of `rows`."""
    name, weights = type(owner).__name__, sum(a * b for a, b in itertools.pairwise(sizes))
    return {
        f"the hidden_sizes of {name}" + " or its members" * (members > 1): 16 * members * weights,
        f"the batch_size of {name}": 4 * members * rows * sum(sizes),
    }


class CompanionModel(Callback):
    """Holds a network, its optimiser and a generator per rank, and checkpoints all three."""

    fixed_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that a resume cannot change."""

    def adopt(self, network: nn.Module, optimizer: Adam, purpose: str) -> None:
        """Call this in `setup`."""
        self._network, self.optimizer = network, optimizer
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
