"""What the data side knows of an algorithm and of its callbacks."""

from typing import Any, Protocol, runtime_checkable

from rollforge.envs.base import Array, Step

Arrays = dict[str, Array]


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


@runtime_checkable
class EnvStepHook(Protocol):
    def on_env_step(self, step: Step, inputs: Arrays, training: bool) -> None:
        """See each step's result, and add entries to the policy's next `inputs`."""


@runtime_checkable
class HoldsReplay(Protocol):
    """An owner of state so large that only `last.ckpt` carries it."""

    def replay_state_dict(self) -> dict[str, Any]: ...

    def load_replay_state_dict(self, state: dict[str, Any] | None) -> None:
        """Restore this rank's replay. None means that the checkpoint has none."""
