"""ElegantRL's H-term: reward-weighted imitation of short windows from the best past episodes.

`M` windows of `K` steps. Step k counts from 1, and `log_prob` is the current policy's.
"""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor

from rollforge.common import ranks
from rollforge.common.devices import CPU, drawn_on, upload
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.seeds import generator_for


@dataclass
class HTerm:
    """An extra loss for PPO's actor.

    Args:
        weight: Its weight in the loss. 0 gives plain PPO, bit for bit.
        form: `log` sums log-probabilities along a window. `density` sums probabilities.
        window_steps: Consecutive env steps in a window. A minibatch has `batch_size / window_steps` windows.
        discount: Discount per step within a window. It is not the task's gamma.
        drop_ratio: The share of stored episodes, the worst by return, that is dropped after each rollout.
        min_steps: The term is 0 while the store holds fewer env steps.
    """

    weight: float = 0.125
    form: Literal["log", "density"] = "log"
    window_steps: int = 16
    discount: float = 0.8
    drop_ratio: float = 0.25
    min_steps: int = 4096

    def __post_init__(self) -> None:
        require_non_negative(**{"h_term.weight": self.weight, "h_term.min_steps": self.min_steps})
        require_positive(**{"h_term.window_steps": self.window_steps})
        require_fraction(**{"h_term.discount": self.discount})
        require(
            0 < self.drop_ratio < 1,
            f"h_term.drop_ratio must be above 0 and below 1, but is {self.drop_ratio}",
        )

    def check(self, batch_size: int, has_memory: bool) -> None:
        """Refuse settings of PPO that the term cannot work with."""
        require(
            self.window_steps <= batch_size,
            f"h_term.window_steps is {self.window_steps}, but batch_size is only {batch_size}",
        )
        require(not has_memory, "the H-term's windows have no state, so it cannot have a memory")

    def loss(self, log_prob: Tensor, normalized_reward: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
        """Return the loss, and the share of its terms that are unclamped and so have a gradient.

        Args:
            log_prob: l_k, [M, K].
            normalized_reward: w_k, each step's reward scaled to [0, 1] by the store's extremes.
            gamma: The task's discount.
        """
        k = torch.arange(1, log_prob.shape[-1] + 1, device=log_prob.device)
        if self.form == "log":  # sum of g^k * w_k * clamp(l_1 + ... + l_k, -16, 2)
            total = log_prob.cumsum(-1)
            clamped = total.clamp(-16.0, 2.0)
            gain = (self.discount**k * normalized_reward * clamped).sum(-1)
        else:  # w_K * min(sum of (g * gamma)^(K - k) * exp(l_k), 2)
            density = log_prob.clamp(max=60.0).exp()  # an overflow would give a NaN gradient
            total = ((self.discount * gamma) ** (len(k) - k) * density).sum(-1)
            clamped = total.clamp(max=2.0)
            gain = normalized_reward[:, -1] * clamped
        return -self.weight * gain.mean(), (clamped == total).float().mean()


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
        self._window_steps = window_steps
        self._drop_ratio = drop_ratio
        self._max_episode_steps = max_episode_steps
        self._generator = generator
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
        low = reward.min()
        span = reward.max() - low
        self._rows["normalized_reward"] = torch.where(span > 0, (reward - low) / span, 0.0)
        lengths = torch.tensor([len(episode["reward"]) for episode in self.episodes])
        remaining = lengths.cumsum(0).repeat_interleave(lengths) - torch.arange(len(reward))
        self.steps = len(reward)
        self.starts = upload((remaining >= self._window_steps).nonzero()[:, 0], self._device)

    def windows(self, count: int) -> Steps:
        """Draw windows uniformly: `observation`, `action` and `normalized_reward`, [M, K, ...].

        The reward is scaled to [0, 1] by the extremes of all stored steps.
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


class BestEpisodes(EpisodeStore):
    """The store of one rank of a run, which serves windows once every rank has enough of them."""

    def __init__(self, term: HTerm, max_episode_steps: int, device: torch.device) -> None:
        generator = generator_for("h-term", ranks.rank())
        super().__init__(term.window_steps, term.drop_ratio, max_episode_steps, generator, device)
        self._term = term
        self._is_on = False

    def add(self, chunk: TensorDict) -> None:
        super().add(chunk)
        ready = self.steps >= self._term.min_steps and len(self.starts) > 0
        self._is_on = self._term.weight > 0 and all(ranks.gather(ready))

    def minibatch(self, batch_size: int) -> Steps:
        """Return windows of that many steps in all, under names that begin with `window_`."""
        drawn = self.windows(batch_size // self._window_steps) if self._is_on else {}
        return {f"window_{name}": values for name, values in drawn.items()}
