"""The best episodes so far, from which the H-term draws `M` windows of `K` steps."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

_FIELDS = ("observation", "action", "reward")

Steps = dict[str, Tensor]


def _join(pieces: list[Steps]) -> Steps:
    return {name: torch.cat([piece[name] for piece in pieces]) for name in _FIELDS}


class EpisodeStore:
    """Takes in finished episodes, and drops a share of the worst after each chunk.

    Args:
        window_steps: K. Shorter episodes are stored, but give no windows.
        drop_ratio: The share that is dropped, rounded down to whole episodes.
        max_episode_steps: An episode counts as finished at this length, so that memory is bounded.
        generator: Draws the windows.
    """

    def __init__(
        self, window_steps: int, drop_ratio: float, max_episode_steps: int, generator: torch.Generator
    ) -> None:
        self._window_steps, self._drop_ratio = window_steps, drop_ratio
        self._max_episode_steps, self._generator = max_episode_steps, generator
        self.episodes: list[Steps] = []
        self._unfinished: dict[int, Steps] = {}
        self.steps = 0
        self.starts = torch.zeros(0, dtype=torch.int64)
        """The rows at which a window fits within one episode."""

    def add(self, chunk: TensorDict) -> None:
        """Take in a chunk, [B, T]."""
        fields = {name: chunk[name].cpu() for name in _FIELDS}
        ended = (chunk["terminated"] | chunk["truncated"]).cpu()
        for env, restarted in enumerate(chunk["is_first"][:, 0].tolist()):
            earlier = self._unfinished.pop(env, None)
            pieces = [earlier] if earlier and not restarted else []  # a resume may abandon an episode
            start = 0
            for stop in sorted({*(ended[env].nonzero()[:, 0] + 1).tolist(), ended.shape[1]}):
                episode = _join([*pieces, {name: values[env, start:stop] for name, values in fields.items()}])
                if ended[env, stop - 1] or len(episode["reward"]) >= self._max_episode_steps:
                    self.episodes.append(episode)
                else:
                    self._unfinished[env] = episode
                pieces, start = [], stop
        self.episodes.sort(key=lambda episode: episode["reward"].sum().item())
        del self.episodes[: int(self._drop_ratio * len(self.episodes))]
        self._index()

    def _index(self) -> None:
        if not self.episodes:
            return
        self._rows = _join(self.episodes)
        reward = self._rows.pop("reward")
        low, spread = reward.min(), reward.max() - reward.min()
        self._rows["merit"] = (reward - low) / spread if spread else torch.zeros_like(reward)
        lengths = torch.tensor([len(episode["reward"]) for episode in self.episodes])
        remaining = lengths.cumsum(0).repeat_interleave(lengths) - torch.arange(len(reward))
        self.steps, self.starts = len(reward), (remaining >= self._window_steps).nonzero()[:, 0]

    def windows(self, count: int) -> Steps:
        """Draw windows uniformly: `observation`, `action` and `merit`, [M, K, ...].

        Merit is the reward, scaled to [0, 1] by the extremes of all stored steps.
        """
        starts = self.starts[torch.randint(len(self.starts), (count, 1), generator=self._generator)]
        rows = starts + torch.arange(self._window_steps)
        return {name: values[rows] for name, values in self._rows.items()}

    def state_dict(self) -> dict[str, Any]:
        generator = self._generator.get_state()
        return {"episodes": self.episodes, "unfinished": self._unfinished, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = [_join([episode]) for episode in state["episodes"]]  # copies, off the mapped file
        self._unfinished = {env: _join([episode]) for env, episode in state["unfinished"].items()}
        self._generator.set_state(state["generator"].clone())
        self._index()
