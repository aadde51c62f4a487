"""The best episodes so far, from which the H-term draws `M` windows of `K` steps."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.devices import CPU, drawn_on, upload

_FIELDS = ("observation", "action", "reward", "action_mask")

Steps = dict[str, Tensor]


def _join(pieces: list[Steps]) -> Steps:
    return {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}


class EpisodeStore:
    """Takes in finished episodes, and drops a share of the worst after each chunk.

    Args:
        window_steps: K. Shorter episodes are stored, but give no windows.
        drop_ratio: The share that is dropped, rounded down to whole episodes.
        max_episode_steps: An episode counts as finished at this length, so that memory is bounded.
        generator: Draws the windows.
        device: Where the episodes are kept.
    """

    def __init__(
        self,
        window_steps: int,
        drop_ratio: float,
        max_episode_steps: int,
        generator: torch.Generator,
        device: torch.device = CPU,
    ) -> None:
        self._window_steps, self._drop_ratio = window_steps, drop_ratio
        self._max_episode_steps, self._generator = max_episode_steps, generator
        self._device = device
        self.clear()

    def clear(self) -> None:
        self.episodes: list[Steps] = []
        self._unfinished: dict[int, Steps] = {}
        self.steps = 0
        self.starts = torch.zeros(0, dtype=torch.int64)
        """The rows at which a window fits within one episode."""

    def add(self, chunk: TensorDict) -> None:
        """Take in a chunk, [B, T]."""
        fields = {name: chunk[name] for name in _FIELDS if name in chunk}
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
        if self.episodes:
            returns = torch.stack([episode["reward"].sum() for episode in self.episodes])
            kept = returns.argsort(stable=True)[int(self._drop_ratio * len(returns)) :]
            self.episodes = [self.episodes[index] for index in kept.tolist()]
        self._index()

    def _index(self) -> None:
        if not self.episodes:
            return
        self._rows = _join(self.episodes)
        reward = self._rows.pop("reward")
        low, spread = reward.min(), reward.max() - reward.min()
        self._rows["merit"] = torch.where(spread > 0, (reward - low) / spread, 0.0)
        lengths = torch.tensor([len(episode["reward"]) for episode in self.episodes])
        remaining = lengths.cumsum(0).repeat_interleave(lengths) - torch.arange(len(reward))
        self.steps = len(reward)
        self.starts = upload((remaining >= self._window_steps).nonzero()[:, 0], self._device)

    def windows(self, count: int) -> Steps:
        """Draw windows uniformly: `observation`, `action` and `merit`, [M, K, ...].

        Merit is the reward, scaled to [0, 1] by the extremes of all stored steps.
        """
        starts = self.starts[
            torch.randint(len(self.starts), (count, 1), **drawn_on(self._device, self._generator))
        ]
        rows = starts + torch.arange(self._window_steps, device=self._device)
        return {name: values[rows] for name, values in self._rows.items()}

    def _copy(self, episode: Steps, device: torch.device | None = None) -> Steps:
        return {name: values.to(device or self._device, copy=True) for name, values in episode.items()}

    def state_dict(self) -> dict[str, Any]:
        generator = self._generator.get_state()
        episodes = [self._copy(episode, CPU) for episode in self.episodes]
        unfinished = {env: self._copy(episode, CPU) for env, episode in self._unfinished.items()}
        return {"episodes": episodes, "unfinished": unfinished, "generator": generator}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = [self._copy(episode) for episode in state["episodes"]]
        self._unfinished = {env: self._copy(episode) for env, episode in state["unfinished"].items()}
        self._generator.set_state(state["generator"].clone())
        self._index()
