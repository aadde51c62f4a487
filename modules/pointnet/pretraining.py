"""Pre-training of the PointNet: which object is it, and how was it turned? `N` samples of `P` points."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from tensordict import TensorDict
from torch import Tensor
from torch.nn import functional

from rollforge.common.devices import drawn_on
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.seeds import generator_for
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.dataset import DatasetDataModule, dataset_module
from rollforge.datamodules.protocols import Tensors
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.hooks import AuxiliaryModel, RewardHook
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.pointnet.network import Head, PointNet, posed_clouds, rotation_matrix


def rotation_error(predicted: Tensor, true: Tensor) -> Tensor:
    """Return 2 asin(|R' - R| / sqrt(8)) of [..., 3, 3] matrices: for two rotations, the angle between them.

    The sine is kept just inside (0, 1), where the slope is finite.
    """
    sine = ((predicted - true).square().sum((-2, -1)) + 1e-12).sqrt() / math.sqrt(8)
    return 2 * sine.clamp(max=1 - 1e-6).asin()


POSES = "rollforge/RandomPoses-v0"


class RandomPoses:
    """A dataset of equal shares of the objects, each in two orientations that are uniform over all.

    A row's `task` is the object's index, and its `observation` has the two quaternions.
    """

    def __init__(self, objects: int) -> None:
        self._objects = objects

    def sample(self, shape: tuple[int, ...], generator: torch.Generator, device: torch.device) -> Tensors:
        task = torch.arange(math.prod(shape), device=device).view(shape) % self._objects
        poses = functional.normalize(torch.randn(*shape, 2, 4, **drawn_on(device, generator)), dim=-1)
        return {"task": task, "observation": poses}


class PointNetPretraining(Algorithm):
    """Supervised learning on the objects of `rollforge/RandomPoses-v0`. One sample counts as an env step."""

    data_class = DatasetDataModule
    fixed_settings = ("feature_size", "unit")
    compiles_update = "gpu"  # a CPU spends all of its time on arithmetic
    surfaces: Tensor

    def __init__(
        self,
        *,
        learning_rate: float = 4.086e-4,
        halve_every: int | None = 500_000,
        batch_size: int = 128,
        class_weight: float = 0.459,
        jitter: float = 0.00384,
        num_points: int = 128,
        feature_size: int = 512,
        compile: bool | Literal["auto"] = "auto",
        unit: float | None = None,
    ) -> None:
        """
        Args:
            learning_rate: Adam's rate at the start.
            halve_every: Samples after which the rate halves. Null keeps it constant.
            batch_size: Samples in a gradient step, on each rank.
            class_weight: Weight of the object's class in the loss. The rotation has the rest.
            jitter: Standard deviation of the noise on each point, in the cloud's own units.
            num_points: Points in a cloud.
            feature_size: The PointNet's outputs.
            compile: Capture the gradient step on a GPU. `auto` does so on runs long enough to repay it.
            unit: The length, in metres, that is 1 in a cloud. Null scales each cloud to a radius of 1.
        """
        super().__init__(compile)
        require_positive(learning_rate=learning_rate, halve_every=halve_every, feature_size=feature_size)
        require(min(batch_size, num_points) > 1, "batch_size and num_points must be at least 2")
        require_positive(unit=unit)
        require_fraction(class_weight=class_weight)
        require_non_negative(jitter=jitter)
        self.learning_rate = learning_rate
        self.halve_every = halve_every
        self.batch_size = batch_size
        self.class_weight = class_weight
        self.jitter = jitter
        self.num_points = num_points
        self.feature_size = feature_size
        self.unit = unit

    def check(self, data: RolloutDataModule) -> None:
        require(data.env_id == POSES, f"pre-training needs data.env_id {POSES}")
        require(
            self.batch_size <= data.chunk_size,
            f"model.batch_size is {self.batch_size}, but a chunk has only {data.chunk_size} samples",
        )

    def check_callbacks(self, callbacks: Sequence[object]) -> None:
        for each in callbacks:
            require(
                not isinstance(each, AuxiliaryModel | RewardHook),
                f"{type(each).__name__} does not apply to pre-training, which has no rewards and no actions",
            )
        super().check_callbacks(callbacks)

    def build(self, spec: EnvSpec) -> None:
        self.register_buffer("surfaces", torch.from_numpy(self.data.factory.surfaces), persistent=False)
        self.encoder = PointNet(self.feature_size)
        self.classifier = Head(self.feature_size, spec.training_tasks)
        self.regressor = Head(self.feature_size, 9)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        dataset_module(self.data, self).dataset = RandomPoses(self.spec.training_tasks)

    def configure_optimizers(self) -> Adam:
        self.optimizer = Adam(self.parameters(), self.learning_rate)
        return self.optimizer

    def updates_per_transition(self, data: RolloutDataModule) -> float:
        return 1 / self.batch_size

    def clouds(self, task: Tensor, first: Tensor, second: Tensor, generator: torch.Generator) -> Tensor:
        points = torch.randint(
            self.surfaces.shape[1], (len(task), self.num_points), **drawn_on(self.device, generator)
        )
        return posed_clouds(self.surfaces[task[:, None], points], first, second, self.unit)

    def learn(self, chunk: TensorDict) -> None:
        halvings = self.data.steps_before_chunk // self.halve_every if self.halve_every else 0
        self.optimizer.set_learning_rate(self.learning_rate / 2**halvings)
        self.record({"learning_rate": self.learning_rate / 2**halvings})
        tasks, poses, features = chunk["task"].flatten(), chunk["observation"].flatten(0, 1), []
        order = torch.randperm(len(tasks), **self.draw())
        for batch in order[: len(order) - len(order) % self.batch_size].split(self.batch_size):
            task, first, second = tasks[batch], poses[batch, 0], poses[batch, 1]
            clouds = self.clouds(task, first, second, self.generator)
            clouds.view(-1, 6)[:, :3] += self.jitter * self.randn(clouds.numel() // 6, 3)
            dropout_noise = torch.stack([torch.rand(len(batch), Head.WIDTH, **self.draw()) for _ in range(2)])
            features.append(clouds.new_zeros(len(batch), self.feature_size))
            self.updater(
                clouds=clouds,
                task=task,
                first=first,
                second=second,
                dropout_noise=dropout_noise,
                pooled=features[-1],
            )
        self.encoder.outputs.fit(torch.cat(features))

    def update(
        self,
        clouds: Tensor,
        task: Tensor,
        first: Tensor,
        second: Tensor,
        dropout_noise: Tensor,
        pooled: Tensor,
    ) -> dict[str, Tensor]:
        """Take a step, and write the clouds' features to `pooled`."""
        features = self.encoder.pooled(clouds, batch_statistics=True)
        pooled.copy_(features.detach())
        logits, turn = self.classifier(features, dropout_noise[0]), self.regressor(features, dropout_noise[1])
        class_loss = functional.cross_entropy(logits, task)
        pose_loss = rotation_error(turn.view(-1, 3, 3), _rotation_between(first, second)).mean()
        loss = self.class_weight * class_loss + (1 - self.class_weight) * pose_loss
        return {"grad_norm": self.optimizer.minimize(loss), "loss/class": class_loss, "loss/pose": pose_loss}

    @torch.no_grad()
    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        """Score `episodes` new poses of each object. The return is minus the loss on training objects."""
        generator, trained = generator_for("evaluation"), self.spec.training_tasks
        task = torch.arange(len(self.surfaces), device=self.device).repeat_interleave(episodes)
        poses = functional.normalize(torch.randn(2, len(task), 4, generator=generator), dim=-1).to(
            self.device
        )
        blocks = zip(task.split(256), poses[0].split(256), poses[1].split(256), strict=True)
        features = torch.cat([self.encoder.pooled(self.clouds(*block, generator)) for block in blocks])
        error = rotation_error(self.regressor(features).view(-1, 3, 3), _rotation_between(*poses))
        known = task < trained
        logits = self.classifier(features[known])
        class_loss = functional.cross_entropy(logits, task[known])
        scores = {
            "eval_return": -self.class_weight * class_loss - (1 - self.class_weight) * error[known].mean(),
            "eval_accuracy": (logits.argmax(-1) == task[known]).float().mean(),
            "eval_degrees": error[known].mean() * 180 / math.pi,
        }
        if self.spec.held_out_tasks:
            scores["eval_degrees_held_out"] = error[~known].mean() * 180 / math.pi
        return {name: score.item() for name, score in scores.items()}


def _rotation_between(first: Tensor, second: Tensor) -> Tensor:
    return rotation_matrix(second) @ rotation_matrix(first).mT
