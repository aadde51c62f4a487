"""`examples/a2c.py`, as it was released."""

from typing import Any, Literal

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge import Adam, Algorithm, RollforgeError


def network(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))


class A2C(Algorithm):
    """Advantage actor-critic, for discrete actions."""

    fixed_settings = ("width",)

    def __init__(
        self,
        learning_rate: float = 5e-3,
        gamma: float = 0.95,
        width: int = 64,
        compile: bool | Literal["auto"] = False,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate.
            gamma: Discount per env step.
            width: The hidden layer of each network.
            compile: Compile the gradient step.
        """
        super().__init__(compile)
        self.learning_rate, self.gamma, self.width = learning_rate, gamma, width

    def build(self, spec: Any) -> None:
        if not spec.discrete:
            raise RollforgeError("A2C needs discrete actions")
        self.actor = network(spec.observation_size, self.width, spec.action_size)
        self.critic = network(spec.observation_size, self.width, 1)

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(self.parameters(), self.learning_rate)
        return self.optimizer

    def greedy(self, observation: Tensor) -> Tensor:
        return self.actor.forward(observation).argmax(-1)  # type: ignore[no-any-return]

    def exploration_noise(self, envs: int) -> Tensor:
        # `self.generator` is checkpointed, and differs between ranks.
        return torch.empty(envs, self.spec.action_size).exponential_(generator=self.generator)

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return {"action": (self.actor(observation) - noise.log()).argmax(-1)}  # the Gumbel-max trick

    def learn(self, chunk: TensorDict) -> None:
        with torch.no_grad():
            next_value = self.critic(chunk["next_observation"])[..., 0]
            returns, following = torch.empty_like(next_value), next_value[:, -1]
            for t in reversed(range(chunk.shape[1])):
                following = torch.where(chunk["truncated"][:, t], next_value[:, t], following)
                following = chunk["reward"][:, t] + self.gamma * following * ~chunk["terminated"][:, t]
                returns[:, t] = following
        self.updater(observation=chunk["observation"], action=chunk["action"], returns=returns)

    def update(self, observation: Tensor, action: Tensor, returns: Tensor) -> dict[str, Tensor]:
        log_prob = self.actor(observation).log_softmax(-1).gather(-1, action[..., None])[..., 0]
        advantage = returns - self.critic(observation)[..., 0]
        actor_loss, critic_loss = -(log_prob * advantage.detach()).mean(), advantage.square().mean()
        norm = self.optimizer.minimize(actor_loss + critic_loss)
        return {"loss/actor": actor_loss, "loss/critic": critic_loss, "grad_norm": norm}
