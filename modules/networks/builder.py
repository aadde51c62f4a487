"""The one builder of every algorithm's networks. `N` rows or sequences, and `T` steps.

A hidden state is [N, 2, size] for an LSTM, and [N, 1, size] for a GRU.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from rollforge.common.errors import require
from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.encoder import CONV_CHANNELS, Encoder, call_own, chosen_groups, make_own
from rollforge.modules.networks.mlp import MLP, Activation, EnsembleMLP
from rollforge.modules.networks.normalizer import PixelNormalizer
from rollforge.modules.networks.settings import NetworkSettings

MEMORIES = {"gru": nn.GRU, "lstm": nn.LSTM}


def state_shape(layer: nn.RNNBase) -> tuple[int, int]:
    return 1 + isinstance(layer, nn.LSTM), layer.hidden_size


def run_rnn(
    layer: nn.RNNBase, inputs: Tensor, state: Tensor, is_first: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the outputs, [N, T, size], and the last state. The state is cleared wherever `is_first`."""
    # Autocast would run cuDNN's layers in float16, with no loss scaling, and oneDNN's not at all on AVX2.
    with torch.autocast(inputs.device.type, enabled=False):
        inputs = inputs.float()
        if is_first is None and inputs.shape[1] > 1:
            return _all_at_once(layer, inputs, state)
        outputs = []
        for t, step in enumerate(inputs.unbind(1)):
            state = _one_step(layer, step, state if is_first is None else state * ~is_first[:, t, None, None])
            outputs.append(state[:, 0])
        return torch.stack(outputs, dim=1), state


def _one_step(layer: nn.RNNBase, inputs: Tensor, state: Tensor) -> Tensor:
    if isinstance(layer, nn.LSTM):
        return torch.stack(torch.lstm_cell(inputs, state.unbind(1), *layer.parameters()), dim=1)
    return torch.gru_cell(inputs, state[:, 0], *layer.parameters())[:, None]


def _all_at_once(layer: nn.RNNBase, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    before = state.transpose(0, 1).contiguous()
    if isinstance(layer, nn.LSTM):
        outputs, after = layer(inputs, tuple(before.split(1)))
        return outputs, torch.cat(after).transpose(0, 1)
    outputs, hidden = layer(inputs, before)
    return outputs, hidden.transpose(0, 1)


MEMORY_SIZE = 64


class Network(nn.Module):
    """Encoders, an optional memory, the user's body if there is one, and a head of our own layers.

    Its input is a flat observation and then `extra_size` more numbers, such as a critic's action. Those
    pass the encoders by. Several `members` share the encoders and the memory, and have a body each.
    """

    def __init__(
        self, encoder: Encoder, settings: NetworkSettings, extra_size: int = 0, members: int | None = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self._extra_size = extra_size
        self._members = members
        self.size = encoder.size + extra_size
        """The features that the head gets."""
        self._memory = str(settings.memory) if settings.has_memory else None
        if self._memory:
            size = settings.memory_size or MEMORY_SIZE
            self.add_module(self._memory, MEMORIES[self._memory](self.size, size, batch_first=True))
            self.size = size
        self.bodies, width = nn.ModuleList(), self.size
        for _ in range((members or 1) if settings.body else 0):
            assert settings.body is not None
            body, self.size = make_own(settings.body, "the body", (width,), in_features=width)
            self.bodies.append(body)
        self.head: nn.Module = nn.Identity()

    @property
    def memory(self) -> nn.RNNBase | None:
        return cast(nn.RNNBase, getattr(self, self._memory)) if self._memory else None

    def encode(self, inputs: Tensor) -> Tensor:
        if not self._extra_size:
            return self.encoder.forward(inputs)
        observation, extra = inputs.split([inputs.shape[-1] - self._extra_size, self._extra_size], dim=-1)
        return torch.cat([self.encoder(observation), extra], dim=-1)

    def decode(self, features: Tensor) -> Tensor:
        if self.bodies:
            outputs = [call_own(body, features, features.shape[-1:]) for body in self.bodies]
            features = torch.stack(outputs) if self._members else outputs[0]
        output: Tensor = self.head(features)
        return output

    def forward(self, inputs: Tensor) -> Tensor:
        """Map inputs of any batch shape to outputs. A network with a memory needs `unroll`."""
        return self.decode(self.encode(inputs))


def build_network(
    groups: Sequence[Group],
    settings: NetworkSettings,
    outputs: int,
    hidden_sizes: Sequence[int],
    activation: Activation = "relu",
    *,
    extra_size: int = 0,
    members: int | None = None,
    layer_norm: bool = False,
    conv_channels: Sequence[int] = CONV_CHANNELS,
    pixels: PixelNormalizer | None = None,
) -> nn.Module:
    """Return a network from flat observations with these groups to `outputs` numbers.

    `hidden_sizes` and `activation` hold where the settings give none. With `members`, it is that many
    networks, from [N, inputs] to [members, N, outputs], and `layer_norm` applies to their hidden layers.
    """
    encoder = Encoder(groups, conv_channels, pixels=pixels, settings=settings)
    network = Network(encoder, settings, extra_size, members)
    hidden_sizes = hidden_sizes if settings.hidden_sizes is None else settings.hidden_sizes
    sizes, activation = (
        [network.size, *(() if settings.body else hidden_sizes), outputs],
        settings.activation or activation,
    )
    network.head = EnsembleMLP(members, sizes, activation, layer_norm) if members else MLP(sizes, activation)
    # A plain perceptron is returned bare: every call of a module costs time while acting.
    return network.head if encoder.is_identity and not (network.bodies or network.memory) else network


def memory_shape(network: nn.Module) -> tuple[int, ...]:
    """Return the shape of one row's state, which is empty for a network without a memory."""
    return state_shape(network.memory) if isinstance(network, Network) and network.memory else (0,)


def unroll(
    network: nn.Module, inputs: Tensor, state: Tensor, is_first: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Run any network over [N, T, inputs] from `state`, and return its outputs and its last state."""
    if not (isinstance(network, Network) and network.memory):
        return network(inputs), state
    features, state = run_rnn(network.memory, network.encode(inputs), state, is_first)
    return network.decode(features), state


def output_layer(network: nn.Module) -> nn.Linear:
    return cast(MLP, network.head if isinstance(network, Network) else network).output_layer


def init_orthogonal(network: nn.Module, output_gain: float = math.sqrt(2)) -> None:
    """Give our own layers orthogonal weights. The user's keep those that they chose."""
    if isinstance(network, Network):
        network.encoder.init_orthogonal()
    cast(MLP, network.head if isinstance(network, Network) else network).init_orthogonal(output_gain)


def build_trunk(
    groups: Sequence[Group],
    networks: tuple[NetworkSettings, NetworkSettings],
    may_share: bool,
    conv_channels: Sequence[int],
    shared_sizes: Sequence[int],
    activation: Activation,
    pixels: PixelNormalizer | None,
) -> tuple[Encoder, Sequence[Group], Sequence[NetworkSettings]]:
    """Return a trunk, the groups of its output, and what is left of each network's settings.

    The trunk has the encoders if the critic has the actor's inputs and follows its encoders. Otherwise it
    passes its input on.
    """
    actor, critic = networks
    same = chosen_groups(groups, actor) == chosen_groups(groups, critic) and actor.encoders is critic.encoders
    if same and may_share:
        trunk = Encoder(groups, conv_channels, shared_sizes, activation, pixels=pixels, settings=actor)
        rest = [dataclasses.replace(each, inputs=None, encoders=None) for each in networks]
        return trunk, [Group("features", (trunk.size,))], rest
    require(
        not shared_sizes,
        "shared_sizes needs an actor and a critic with the same inputs, and no encoders under critic",
    )
    return Encoder([Group("observation", (sum(group.size for group in groups),))], ()), groups, networks
