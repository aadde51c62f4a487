"""A policy's own episodes, and stretches of them for a teacher to rank."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from rollforge.datamodules.demonstrations.episode import Demonstration
from rollforge.datamodules.demonstrations.recording import record
from rollforge.envs.base import Array
from rollforge.modules.core.algorithm import Algorithm

_ARRAYS = ("observations", "actions", "rewards", "lead_in")


@dataclass(frozen=True)
class Clip:
    observations: Array
    """[T, O] float32: the observation before each action."""
    actions: Array
    """[T, ...], in the env's units."""
    rewards: Array | None
    """[T], the env's own rewards, unless they are NaN. Only a teacher may read them."""
    seed: int
    """An env that is reset with `seed`, and is given the actions `lead_in`, comes to the clip's start."""
    lead_in: Array
    env: int
    """The index of the env that played it, which decides a multi-task env's task."""

    def __len__(self) -> int:
        return len(self.observations)

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        tensors = {name: None if x is None else torch.tensor(x) for name, x in arrays.items()}
        return dataclasses.asdict(self) | tensors

    @staticmethod
    def from_state_dict(state: dict[str, Any]) -> "Clip":
        arrays = {name: None if state[name] is None else state[name].numpy().copy() for name in _ARRAYS}
        fields: dict[str, Any] = state | arrays
        return Clip(**fields)


def cut_into_clips(episode: Demonstration, steps: int, seed: int, env: int) -> list[Clip]:
    """Cut a recorded episode into clips of `steps` that do not overlap.

    What remains is a shorter clip if the episode terminated there, since that shows what ending is worth.
    """
    assert episode.actions is not None
    whole = len(episode) if episode.terminated else max(1, len(episode) - steps + 1)
    return [
        Clip(
            episode.observations[start : start + steps],
            episode.actions[start : start + steps],
            None if episode.rewards is None else episode.rewards[start : start + steps],
            seed,
            episode.actions[:start],
            env,
        )
        for start in range(0, whole, steps)
    ]


def rollout_in_fresh_envs(
    algorithm: Algorithm, count: int, seed: int, noise: float = 0.0
) -> list[Demonstration]:
    """Record episodes with sampled actions, in envs of their own, and leave the run's generators alone."""
    with algorithm.sampling(torch.Generator().manual_seed(seed)), isolate_rng(include_cuda=False):
        return record(algorithm.data, algorithm, count, seed, "policy", noise)
