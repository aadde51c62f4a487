"""How callbacks join an algorithm, without either naming the other's class.

A Lightning callback may implement any of these, and `on_env_step` (`datamodules/protocols.py`).
They are called in the order of `trainer.callbacks`.
"""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from tensordict import TensorDict

if TYPE_CHECKING:
    from rollforge.modules.algorithm import Algorithm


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
        """Change transitions drawn from a replay, in place. The replay keeps its own."""
