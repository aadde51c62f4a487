"""R2D2's Q network. `N` sequences of `T` steps."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from rollforge.modules.networks.encoder import Encoder
from rollforge.modules.networks.mlp import MLP


class RecurrentQNetwork(nn.Module):
    """An encoder, an LSTM that also sees the previous step and the arm, and a duelling head."""

    def __init__(self, encoder: Encoder, actions: int, arms: int, size: int, recurrent: bool) -> None:
        super().__init__()
        self.encoder, self._actions, self._arms, self._recurrent = encoder, actions, arms, recurrent
        self.lstm = nn.LSTM(encoder.size + actions + 2 + arms, size, batch_first=True)
        self.value, self.advantage = MLP([size, size, 1], "relu"), MLP([size, size, actions], "relu")

    def remember(self, steps: Mapping[str, Tensor], arm: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the LSTM's outputs, [N, T, size], and its last state.

        Args:
            steps: `observation`, `previous_action` (-1 for none), `previous_reward` and `previous_bonus`.
            arm: [N].
            state: The hidden and the cell state before the first step, [N, 2, size].
        """
        action = steps["previous_action"]
        parts = [
            self.encoder(steps["observation"]),
            action[..., None] == torch.arange(self._actions, device=action.device),
            steps["previous_reward"][..., None],
            steps["previous_bonus"][..., None],
            arm[:, None, None].expand(*action.shape, 1) == torch.arange(self._arms, device=arm.device),
        ]
        inputs = torch.cat(parts, dim=-1)
        if action.shape[1] == 1:  # unlike the whole LSTM, its cell can be compiled
            before = (state * self._recurrent).unbind(1)
            hidden, cell = torch.lstm_cell(inputs[:, 0], before, *self.lstm.parameters())
            return hidden[:, None], torch.stack([hidden, cell], dim=1).float()
        if not self._recurrent:  # every step starts afresh
            return self.lstm(inputs.flatten(0, 1)[:, None])[0].view(*action.shape, -1), state
        outputs, (hidden, cell) = self.lstm(inputs, tuple(state.transpose(0, 1).contiguous().split(1)))
        return outputs, torch.stack([hidden[0], cell[0]], dim=1).float()

    def forward(self, steps: Mapping[str, Tensor], arm: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rescaled Q-values, [N, T, actions], and the last state."""
        features, state = self.remember(steps, arm, state)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(-1, keepdim=True), state
