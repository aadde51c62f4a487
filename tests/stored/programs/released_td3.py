"""`examples/td3.py`, as it was released."""

from typing import Any

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from rollforge import Adam, OffPolicyAlgorithm, RollforgeError


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def values(critics: nn.ModuleList, observation: Tensor, action: Tensor) -> Tensor:
    return torch.stack([critic(torch.cat([observation, action], dim=-1))[:, 0] for critic in critics])


class TD3(OffPolicyAlgorithm):
    """Twin delayed DDPG (Fujimoto et al. 2018). Its other settings are `OffPolicyAlgorithm`'s."""

    counters = (*OffPolicyAlgorithm.counters, "updates")
    updates: Tensor

    def __init__(self, learning_rate: float = 1e-3, tau: float = 0.02, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.tau = learning_rate, tau
        self.register_buffer("updates", torch.tensor(0))  # a buffer, so that checkpoints hold it

    def build(self, spec: Any) -> None:
        if spec.discrete:
            raise RollforgeError("TD3 needs continuous actions")
        self.actor = nn.Sequential(network(spec.observation_size, spec.action_size), nn.Tanh())
        self.critics = nn.ModuleList(network(spec.observation_size + spec.action_size, 1) for _ in range(2))
        self.target_actor, self.target_critics = self.make_target(self.actor), self.make_target(self.critics)

    def configure_optimizers(self) -> list[Adam]:
        self.actor_optimizer = Adam(self.actor.parameters(), self.learning_rate)
        self.critic_optimizer = Adam(self.critics.parameters(), self.learning_rate)
        return [self.actor_optimizer, self.critic_optimizer]

    def greedy(self, observation: Tensor) -> Tensor:
        return self.actor.forward(observation)  # type: ignore[no-any-return]

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return {"action": (self.actor(observation) + 0.3 * noise).clamp(-1, 1)}

    def learn(self, chunk: TensorDict) -> None:
        count = int(self.updates)
        for batch in self.batches():
            count += 1
            self.updater(**batch, noise=self.randn(*batch["action"].shape), delayed=count % 2 == 0)
        self.updates.fill_(count)

    def update(self, noise: Tensor, delayed: bool, **batch: Tensor) -> dict[str, Tensor]:
        observation, reached = batch["observation"], batch["next_observation"]
        with torch.no_grad():
            next_action = (self.target_actor(reached) + (0.2 * noise).clamp(-0.5, 0.5)).clamp(-1, 1)
            next_value = values(self.target_critics, reached, next_action).amin(0) * ~batch["terminated"]
            target = batch["reward"] + batch.get("discount", self.gamma) * next_value
        critic_loss = (values(self.critics, observation, batch["action"]) - target).square().mean()
        metrics = {"loss/critic": critic_loss, "grad_norm": self.critic_optimizer.minimize(critic_loss)}
        if delayed:  # a plain value: each of the two cases is compiled by itself
            metrics["loss/actor"] = -values(self.critics, observation, self.actor(observation))[0].mean()
            self.actor_optimizer.minimize(metrics["loss/actor"])
            self.move_target(self.target_actor, self.actor, self.tau)
            self.move_target(self.target_critics, self.critics, self.tau)
        return metrics
