"""The layers that an actor and a critic share."""

import dataclasses
from collections.abc import Sequence

from rollforge.common.errors import require
from rollforge.envs.spaces.groups import Group
from rollforge.modules.networks.encoder import Encoder, chosen_groups
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.settings import NetworkSettings


def build_trunk(
    groups: Sequence[Group],
    networks: tuple[NetworkSettings, NetworkSettings],
    may_share: bool,
    conv_channels: Sequence[int],
    shared_sizes: Sequence[int],
    activation: Activation,
) -> tuple[Encoder, Sequence[Group], Sequence[NetworkSettings]]:
    """Return a trunk, the groups of its output, and what is left of each network's settings.

    The trunk has the encoders if the critic has the actor's inputs and follows its encoders. Otherwise it
    passes its input on.
    """
    actor, critic = networks
    same = chosen_groups(groups, actor) == chosen_groups(groups, critic) and actor.encoders is critic.encoders
    if same and may_share:
        trunk = Encoder(groups, conv_channels, shared_sizes, activation, settings=actor)
        rest = [dataclasses.replace(each, inputs=None, encoders=None) for each in networks]
        return trunk, [Group("features", (trunk.size,))], rest
    require(
        not shared_sizes,
        "shared_sizes needs an actor and a critic with the same inputs, and no encoders under critic",
    )
    return Encoder([Group("observation", (sum(group.size for group in groups),))], ()), groups, networks
