"""Recorded episodes as chunks, for the fixed buffer that fills half of each batch (Ball et al. 2023)."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common.errors import require
from rollforge.datamodules.collector import compact
from rollforge.datamodules.dataset import fingerprint_of
from rollforge.datamodules.demonstrations.episode import Demonstration, recorded_masks, with_checked_actions
from rollforge.datamodules.demonstrations.files import read_demonstrations
from rollforge.datamodules.protocols import Arrays
from rollforge.envs.base import Array, EnvSpec
from rollforge.envs.spaces.codec import Codec


class Recording:
    """Transitions that were read from files.

    Args:
        sources: Anything that demonstrations can be read from.
        codec: The env's.
        spec: The env's, as the algorithm reads it.
        to_raw: Turns the env's actions into the policy's.
        needs_final_observations: Whether even a step that terminates is of no use without the state after it.
    """

    def __init__(
        self,
        sources: Sequence[str],
        codec: Codec,
        spec: EnvSpec,
        to_raw: Callable[[Array], Array],
        needs_final_observations: bool,
    ) -> None:
        episodes = [
            each
            for source in sources
            for each in read_demonstrations(source, codec, ranked=False, transitions=True)
        ]
        self._episodes: list[Arrays] = []
        for episode in with_checked_actions(episodes, spec):
            steps = _steps_of(episode, spec, needs_final_observations)
            if len(steps["reward"]):
                self._episodes.append(steps | {"action": to_raw(steps["action"])})
        require(self._episodes, f"no step in {', '.join(sources)} has a next observation to learn from")
        self.size = sum(len(steps["reward"]) for steps in self._episodes)
        self.first_observations = np.stack([steps["observation"][0] for steps in self._episodes])
        self.fingerprint = fingerprint_of(x for steps in self._episodes for x in steps.values())

    def take_chunks(self, longest: int | None = None) -> Iterator[TensorDict]:
        """Give up the steps, as chunks of [1, T] that are each one episode of at most `longest` steps.

        An episode is also cut wherever a step does not begin where the previous one ended.
        """
        self._episodes.reverse()
        while self._episodes:
            steps = self._episodes.pop()
            size = len(steps["reward"])
            gaps = 1 + np.flatnonzero((steps["observation"][1:] != steps["next_observation"][:-1]).any(1))
            for start, end in zip([0, *gaps], [*gaps, size], strict=True):
                for first in range(start, end, longest or size):
                    yield _chunk(steps, first, min(end, first + (longest or size)))


def _chunk(steps: Arrays, start: int, end: int) -> TensorDict:
    rows = {name: torch.tensor(values[start:end]) for name, values in steps.items()}
    time = torch.arange(start, end)
    rows |= {"is_first": time == start, "truncated": (time == end - 1) & ~rows["terminated"]}
    return TensorDict(rows, batch_size=[end - start]).unsqueeze(0)


def _steps_of(episode: Demonstration, spec: EnvSpec, needs_final_observation: bool) -> Arrays:
    """Return an episode's transitions. Its last step is left out if its target cannot be known."""
    require(episode.rewards is not None, f"{episode.name} has no array named rewards, which data.prior needs")
    assert episode.rewards is not None and episode.actions is not None
    observations = compact(episode.observations)
    is_short = len(episode) < (spec.max_episode_steps or np.inf)
    terminated = np.zeros(len(episode), bool)
    terminated[-1] = episode.terminated or (episode.done and is_short)
    size = len(episode)
    if episode.next_observations is not None:
        reached = compact(episode.next_observations)
        finite = np.isfinite(reached).all(1)
        require(
            finite.all(), f"the observation after step {finite.argmin()} of {episode.name} is NaN or infinite"
        )
    else:
        reached = np.concatenate([observations[1:], observations[-1:]])
        size -= needs_final_observation or not terminated[-1]
    steps = {
        "observation": observations,
        "action": episode.actions,
        "reward": episode.rewards,
        "next_observation": reached,
        "terminated": terminated,
    }
    if spec.action_mask:
        masks = recorded_masks(episode, spec)
        later = np.concatenate([masks[1:], np.ones_like(masks[:1])])
        steps["next_action_mask"] = spec.mask_in(reached) if spec.mask_groups else later
    return {name: values[:size] for name, values in steps.items()}
