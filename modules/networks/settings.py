"""What a config says of one network."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Protocol

from torch import nn

from rollforge.common.errors import require, require_positive
from rollforge.modules.networks.mlp import Activation


class EncoderClass(Protocol):
    def __call__(self, *, shape: tuple[int, ...]) -> nn.Module: ...


class BodyClass(Protocol):
    def __call__(self, *, in_features: int) -> nn.Module: ...


@dataclass
class NetworkSettings:
    """A network is an encoder for each group that it reads, an optional memory, a body and a head.

    Args:
        inputs: The observation groups that it reads. Null takes all of them.
        encoders: An `nn.Module` class by group. It is made with `shape`, and maps [N, *shape] to features.
            Images come with their channels first, from 0 to 1. The critic's default to the actor's classes.
        memory: A recurrent layer. The critic's defaults to the actor's.
        memory_size: Its width. The critic's defaults to the actor's.
        body: An `nn.Module` class in place of the hidden layers. It is made with `in_features`.
        hidden_sizes: The hidden layers. Null takes the algorithm's own setting.
        activation: Follows every hidden layer. Null takes the algorithm's own.
    """

    inputs: list[str] | None = None
    encoders: dict[str, EncoderClass] | None = None
    memory: Literal["gru", "lstm", "none"] | None = None
    memory_size: int | None = None
    body: BodyClass | None = None
    hidden_sizes: tuple[int, ...] | None = None
    activation: Activation | None = None

    def __post_init__(self) -> None:
        require_positive(memory_size=self.memory_size, hidden_sizes=self.hidden_sizes)
        require(self.inputs != [], "inputs must name an observation group, or be null for all of them")
        require(not (self.body and self.hidden_sizes), "a body replaces hidden_sizes: give only one of them")

    @property
    def has_memory(self) -> bool:
        return self.memory in ("gru", "lstm")


def actor_and_critic(
    actor: NetworkSettings | None, critic: NetworkSettings | None
) -> tuple[NetworkSettings, NetworkSettings]:
    """Return both networks' settings, with the critic following the actor where it says nothing."""
    actor, critic = actor or NetworkSettings(), critic or NetworkSettings()
    return actor, replace(
        critic,
        encoders=(actor.encoders or {}) | critic.encoders if critic.encoders else actor.encoders,
        memory=critic.memory or actor.memory,
        memory_size=critic.memory_size or actor.memory_size,
    )


def one_network(actor: NetworkSettings | None, critic: NetworkSettings | None) -> NetworkSettings:
    """Return the settings of a Q network, which is both actor and critic. Either may give each of them."""
    given = {}
    for name in (field.name for field in fields(NetworkSettings)):
        values = [value for each in (actor, critic) if (value := getattr(each, name, None)) is not None]
        require(len(values) < 2, f"one network is both actor and critic here: give {name} only once")
        given[name] = values[0] if values else None
    return NetworkSettings(**given)


def require_no_memory(algorithm: object, *networks: NetworkSettings) -> None:
    require(
        not any(each.has_memory for each in networks),
        f"{type(algorithm).__name__} learns from single steps, so it has no memory: use PPO, SAC or R2D2",
    )
