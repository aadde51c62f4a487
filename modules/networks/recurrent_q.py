"""R2D2's Q network. `N` sequences of `T` steps."""

import torch
from torch import Tensor

from rollforge.modules.networks.builder import Network, run_rnn
from rollforge.modules.networks.encoder import Encoder
from rollforge.modules.networks.mlp import MLP
from rollforge.modules.networks.settings import NetworkSettings


class RecurrentQNetwork(Network):
    """A dueling Q network whose recurrent layer also gets `context_size` numbers about the previous step."""

    def __init__(
        self, encoder: Encoder, settings: NetworkSettings, actions: int, context_size: int, recurrent: bool
    ) -> None:
        super().__init__(encoder, settings, extra_size=context_size)
        self._recurrent = recurrent
        sizes = [self.size, settings.memory_size or self.size]
        activation = settings.activation or "relu"
        self.value = MLP([*sizes, 1], activation)
        self.advantage = MLP([*sizes, actions], activation)

    def rnn_forward(self, observation: Tensor, context: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the recurrent layer's outputs, [N, T, size], and its hidden state after the last step."""
        assert self.memory is not None
        inputs = torch.cat([self.encoder(observation), context], dim=-1)
        if self._recurrent:
            return run_rnn(self.memory, inputs, state, None)
        steps = inputs.flatten(0, 1)[:, None]  # every step starts afresh
        outputs, _ = run_rnn(self.memory, steps, state.new_zeros(steps.shape[0], *state.shape[1:]), None)
        return outputs.view(*inputs.shape[:2], -1), state

    def forward(self, observation: Tensor, context: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Return the rescaled Q-values, [N, T, actions], and the last hidden state."""
        features, state = self.rnn_forward(observation, context, state)
        features = self.decode(features)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(-1, keepdim=True), state
