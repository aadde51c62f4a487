"""`examples/torchrl_ddpg.py`, as it was released."""

from typing import Any

from tensordict import TensorDict
from torch import Tensor, nn
from torchrl.modules import MLP, Actor, ValueOperator
from torchrl.objectives import DDPGLoss, SoftUpdate

from rollforge import Adam, OffPolicyAlgorithm, RollforgeError


class TorchRLDDPG(OffPolicyAlgorithm):
    """TorchRL's `DDPGLoss` and target networks, with our collector, replay, optimiser and checkpoints."""

    compiles_update = False

    def build(self, spec: Any) -> None:
        if spec.discrete or self.n_step > 1:
            raise RollforgeError("DDPGLoss takes continuous actions, and one step at a time")
        size, actions = spec.observation_size, spec.action_size
        self.actor = nn.Sequential(
            MLP(size, actions, num_cells=[64, 64], activation_class=nn.ReLU), nn.Tanh()
        )
        critic = MLP(size + actions, 1, num_cells=[64, 64], activation_class=nn.ReLU)
        self.loss = DDPGLoss(Actor(self.actor), ValueOperator(critic, in_keys=["observation", "action"]))
        self.loss.make_value_estimator(gamma=self.gamma)
        self.polyak = SoftUpdate(self.loss, tau=0.01)

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(self.parameters(), 1e-3)
        return self.optimizer

    def greedy(self, observation: Tensor) -> Tensor:
        return self.actor.forward(observation)  # type: ignore[no-any-return]

    def explore(self, observation: Tensor, noise: Tensor) -> dict[str, Tensor]:
        return {"action": (self.actor(observation) + 0.3 * noise).clamp(-1, 1)}

    def learn(self, chunk: TensorDict) -> None:
        for batch in self.batches():
            self.updater(**batch)

    def update(self, observation: Tensor, action: Tensor, **outcome: Tensor) -> dict[str, Tensor]:
        ended, reward = outcome["terminated"][:, None], outcome["reward"][:, None]
        after = {
            "observation": outcome["next_observation"],
            "reward": reward,
            "terminated": ended,
            "done": ended,
        }
        losses = self.loss(
            TensorDict({"observation": observation, "action": action, "next": after}, [len(action)])
        )
        self.optimizer.minimize(losses["loss_actor"] + losses["loss_value"])
        self.polyak.step()
        return {"loss/actor": losses["loss_actor"], "loss/critic": losses["loss_value"]}
