"""Novelty within an episode (Badia et al. 2020). `B` envs, `K` neighbours."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn
from torch.nn import functional

from rollforge.common.errors import require, require_non_negative, require_positive
from rollforge.common.ranks import sum_over_ranks
from rollforge.datamodules.protocols import Arrays, StepContext
from rollforge.envs.base import Array, EnvSpec
from rollforge.modules.callbacks.curiosity.base import Curiosity, mean_of
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.networks.mlp import MLP


def distance_totals(distances: Tensor) -> Tensor:
    """Return the sum and the count, [B, 2], of squared distances [B, K] that are inf where missing."""
    found = distances < torch.inf
    return torch.stack([torch.where(found, distances, 0.0).sum(1), found.float().sum(1)], dim=1)


def episodic_reward(distances: Tensor, totals: Tensor, kernel_eps: float) -> Tensor:
    """Return 1 / sqrt(a soft count of visits). Distances count in units of the mean that `totals` give."""
    mean = totals[:, :1] / totals[:, 1:].clamp(min=1)
    scaled = (distances / mean.clamp(min=1e-8) - 0.008).clamp(min=0)
    similarity = (kernel_eps / (scaled + kernel_eps)).sum(-1).sqrt() + 0.001
    return torch.where(similarity > 8, 0.0, 1 / similarity)


def nearest(memory: Arrays, embedding: Array, count: int) -> Array:
    """Return each env's least squared distances to its own memory, [B, K]."""
    stored = memory["embeddings"][:, : memory["embedded"].max()]
    offsets = stored - embedding[:, None]
    distances = np.einsum("bne,bne->bn", offsets, offsets)
    distances[np.arange(stored.shape[1]) >= memory["embedded"][:, None]] = np.inf
    return np.sort(np.partition(distances, count - 1)[:, :count] if stored.shape[1] > count else distances)


def add_embeddings(memory: Arrays, envs: Array, embedding: Array, capacity: int) -> None:
    """Add embeddings to the episodic memories of some envs. Those are rings, which grow as episodes do."""
    slots, stored = memory["embedded"][envs] % capacity, memory["embeddings"]
    if slots.max() >= stored.shape[1]:
        memory["embeddings"] = np.concatenate([stored, np.zeros_like(stored)], axis=1)[:, :capacity]
    memory["embeddings"][envs, slots] = embedding
    memory["embedded"][envs] += 1


class EpisodicNovelty(Curiosity):
    """A state is novel if it is far from this episode's others, in features that predict the action taken."""

    fixed_settings = (*Curiosity.fixed_settings, "classifier_size", "memory_size")

    def __init__(
        self,
        *,
        neighbours: int = 10,
        memory_size: int = 30_000,
        kernel_eps: float = 1e-4,
        classifier_size: int = 128,
        weight_penalty: float = 1e-5,
        rescale_last_reward: bool = False,
        last_reward_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            neighbours: The nearest states of the episode that count.
            memory_size: States that each env remembers.
            kernel_eps: The distance, in units of the mean one, at which a neighbour counts as half a visit.
            classifier_size: The hidden layer that predicts the action from two embeddings.
            weight_penalty: Weight of the parameters' squared norm, in that loss.
            rescale_last_reward: In each replayed sequence that ends in termination, multiply the last
                reward that is not 0 by `last_reward_weight`.
            last_reward_weight: That factor.
        """
        super().__init__(**kwargs)
        require_positive(neighbours=neighbours, memory_size=memory_size, kernel_eps=kernel_eps)
        require_positive(classifier_size=classifier_size, last_reward_weight=last_reward_weight)
        require_non_negative(weight_penalty=weight_penalty)
        require(
            rescale_last_reward or last_reward_weight == 1, "last_reward_weight needs rescale_last_reward"
        )
        require(not rescale_last_reward or self.reward_weight is None, "rescale_last_reward needs NGU")
        self.neighbours = neighbours
        self.memory_size = memory_size
        self.kernel_eps = kernel_eps
        self.classifier_size = classifier_size
        self.weight_penalty = weight_penalty
        self.rescale_last_reward = rescale_last_reward
        self.last_reward_weight = last_reward_weight

    def check_pairing(self, algorithm: Algorithm) -> None:
        require(
            algorithm.spec.discrete,
            "EpisodicNovelty needs discrete actions, but this env's are continuous: use RND",
        )
        super().check_pairing(algorithm)

    def build(self, spec: EnvSpec) -> nn.Module:
        self.encoder = self.make_encoder(spec)
        self._weight_names = [
            name for name, x in self.encoder.state_dict().items() if x.dtype == torch.float32
        ]
        self._uploaded_for: Array | None = None
        self._exported_slots = min(self.memory_size, spec.max_episode_steps or self.memory_size)
        self.classifier = MLP([2 * self.embedding_size, self.classifier_size, spec.action_size], "relu")
        self.parts = nn.ModuleDict({"encoder": self.encoder, "classifier": self.classifier})
        self.parts.register_buffer("distances", torch.zeros(2, dtype=torch.float64))  # their sum and count
        return self.parts

    def forward_bonus(self, observation: Tensor, **weights: Tensor) -> dict[str, Tensor]:
        """Embed with the weights that each env's episode began with, so its distances stay comparable."""
        embed = torch.vmap(lambda of_env, x: torch.func.functional_call(self.encoder, of_env, x))
        return {"embedding": embed(weights, observation)}

    def _begin_episodes(self, memory: Arrays, first: Array, observation: Array) -> None:
        if "embedded" not in memory:
            first = np.ones_like(first)
            memory["embedded"] = np.zeros(len(first), np.int64)
            memory["embeddings"] = np.zeros((len(first), 1, self.embedding_size), np.float32)
        if first.any():
            weights = self.encoder.state_dict()
            for name in self._weight_names:
                blank = np.zeros((len(first), *weights[name].shape), np.float32)
                memory.setdefault(f"encoder.{name}", blank)[first] = weights[name].cpu().numpy()
            memory["embedded"][first] = 0
            start = self.encoder(self.tensor(observation[first])).cpu().numpy()
            add_embeddings(memory, np.flatnonzero(first), start, self.memory_size)

    def _episode_weights(self, memory: Arrays, first: Array) -> dict[str, Tensor]:
        """Return the weights in `memory` on the device. They are uploaded only for a memory that is new."""
        stored = {name: memory[f"encoder.{name}"] for name in self._weight_names}
        if self._uploaded_for is not memory["embedded"]:
            self._uploaded_for = memory["embedded"]
            self._uploaded = {name: self.tensor(values) for name, values in stored.items()}
        elif first.any() and self._device.type != "cpu":  # on the host, the two are one
            envs, weights = self.tensor(np.flatnonzero(first)), self.encoder.state_dict()
            for name, values in self._uploaded.items():
                values[envs] = weights[name]
        return self._uploaded

    def score(self, context: StepContext) -> Array:
        step, memory = context.transition, context.memory
        self._begin_episodes(memory, step["is_first"], step["observation"])
        weights = self._episode_weights(memory, step["is_first"])
        embedding = self.run_networks(context, observation=step["next_observation"], **weights)["embedding"]
        distances = torch.from_numpy(nearest(memory, embedding, self.neighbours))
        add_embeddings(memory, np.arange(len(embedding)), embedding, self.memory_size)
        totals = distance_totals(distances)
        step["neighbours"] = totals.double().numpy()
        return self._novelty(distances, totals).numpy()

    def _novelty(self, distances: Tensor, totals: Tensor) -> Tensor:
        """Score each env by itself, so that its actions do not depend on which envs play beside it."""
        earlier = self.parts.get_buffer("distances").to(totals)
        return episodic_reward(distances, earlier + totals, self.kernel_eps)

    def exported_state_size(self) -> int:
        return 1 + self._exported_slots * self.embedding_size

    def exported_score(self, observation: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The state is the number of embeddings so far, and then the ring that holds them."""
        count = state[:, :1].long()
        stored = state[:, 1:].unflatten(1, (self._exported_slots, self.embedding_size))
        embedding = self.encoder(observation)[:, None]
        slots = torch.arange(self._exported_slots)
        distances = torch.where(slots < count, (stored - embedding).square().sum(-1), torch.inf)
        distances = distances.topk(min(self.neighbours, self._exported_slots), largest=False).values
        stored = torch.where((slots == count % self._exported_slots)[..., None], embedding, stored)
        next_state = torch.cat([count + 1.0, stored.flatten(1)], dim=1)
        return self._novelty(distances, distance_totals(distances)), next_state

    def on_chunk(self, algorithm: Algorithm, chunk: TensorDict) -> None:
        super().on_chunk(algorithm, chunk)
        self.parts.get_buffer("distances").add_(sum_over_ranks(chunk["neighbours"].sum((0, 1))))

    def on_sample(self, algorithm: Algorithm, batch: TensorDict) -> None:
        super().on_sample(algorithm, batch)
        if self.rescale_last_reward:
            paid = batch["reward"] != 0
            last = paid & (paid.flip(1).cumsum(1).flip(1) == 1) & batch["terminated"].any(1, keepdim=True)
            batch["reward"] = torch.where(last, self.last_reward_weight * batch["reward"], batch["reward"])

    def update(
        self, observation: Tensor, action: Tensor, next_observation: Tensor, valid: Tensor | None = None
    ) -> dict[str, Tensor]:
        logits = self.classifier(
            torch.cat([self.encoder(observation), self.encoder(next_observation)], dim=-1)
        )
        loss = mean_of(functional.cross_entropy(logits, action, reduction="none"), valid)
        return {
            "episodic/grad_norm": self.minimize(loss, self.weight_penalty),
            "episodic/inverse_loss": loss,
            "episodic/inverse_accuracy": mean_of((logits.argmax(-1) == action).float(), valid),
        }
