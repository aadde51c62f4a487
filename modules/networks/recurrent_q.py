"""R2D2's Q network. `N` sequences of `T` steps."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rollforge.modules.networks.builder import Network
from rollforge.modules.networks.encoder import Encoder
from rollforge.modules.networks.memory import remember
from rollforge.modules.networks.mlp import MLP
from rollforge.modules.networks.settings import NetworkSettings


class RecurrentQNetwork(Network):
    """A network whose memory also sees the previous step and the arm, and whose head is duelling."""

    def __init__(
        self, encoder: Encoder, settings: NetworkSettings, actions: int, arms: int, recurrent: bool
    ) -> None:
        super().__init__(encoder, settings, extra_size=actions + 2 + arms)
        self._actions, self._arms, self._recurrent = actions, arms, recurrent
        sizes, activation = [self.size, settings.memory_size or self.size], settings.activation or "relu"
        self.value, self.advantage = MLP([*sizes, 1], activation), MLP([*sizes, actions], activation)

    def remember(self, steps: Mapping[str, Tensor], arm: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory's outputs, [N, T, size], and its last state.

        Args:
            steps: `observation`, `previous_action` (-1 for none), `previous_reward` and `previous_bonus`.
            arm: [N].
            state: The memory's state before the first step.
        """
        assert self.memory is not None
        action = steps["previous_action"]
        parts = [
            self.encoder(steps["observation"]),
            action[..., None] == torch.arange(self._actions, device=action.device),
            steps["previous_reward"][..., None],
            steps["previous_bonus"][..., None],
            arm[:, None, None].expand(*action.shape, 1) == torch.arange(self._arms, device=arm.device),
        ]
        inputs = torch.cat(parts, dim=-1)
        if self._recurrent:
            return remember(self.memory, inputs, state, None)
        blank = state.new_zeros(action.numel(), *state.shape[1:])  # every step starts afresh
        return remember(self.memory, inputs.flatten(0, 1)[:, None], blank, None)[0].view(
            *action.shape, -1
        ), state

    def forward(self, steps: Mapping[str, Tensor], arm: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Return the rescaled Q-values, [N, T, actions], and the last state."""
        features, state = self.remember(steps, arm, state)
        features = self.decode(features)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(-1, keepdim=True), state
