"""An offset and a unit that make the values of a fixed recording small numbers, whatever its rewards."""

from torch import Tensor, nn

from rollforge.modules.networks.normalizer import RunningMoments

_LEAST_DECAY = 1e-3
"""Undiscounted returns are taken to span 1,000 steps."""


class ValueScale(nn.Module):
    """Networks learn (value - `offset`) / unit, which changes no policy's rank.

    The offset is the constant value with a mean TD error of 0. The unit is that error's standard deviation.
    """

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.rewards = RunningMoments()
        self.terminations = RunningMoments()
        self.errors = RunningMoments()

    @property
    def offset(self) -> Tensor:
        return self.rewards.shift / (1 - self.gamma * (1 - self.terminations.shift)).clamp(min=_LEAST_DECAY)

    def _td_error(self, reward: Tensor, terminated: Tensor) -> Tensor:
        return reward + self.offset * (self.gamma * (1 - terminated.float()) - 1)

    def observe(self, reward: Tensor, terminated: Tensor) -> None:
        """Merge in some transitions. Every rank must call this."""
        self.rewards.update(reward)
        self.terminations.update(terminated)
        self.errors.update(self._td_error(reward, terminated))

    def forward(self, reward: Tensor, terminated: Tensor) -> Tensor:
        """Return the rewards whose values are those that the networks learn."""
        return self._td_error(reward, terminated) / self.errors.scale

    def in_env_units(self, value: Tensor) -> Tensor:
        return self.offset + self.errors.scale * value
