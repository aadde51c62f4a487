"""The settings of a policy that sees its object."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from rollforge.common.errors import require, require_positive
from rollforge.envs.factories.base import EnvFactory
from rollforge.modules.networks.goals import GoalView
from rollforge.modules.pointnet.network import PointCloudInputs, PointNet
from rollforge.modules.pointnet.stage import PointNetStage


@dataclass
class PointCloud:
    """Feed the networks a PointNet's features of the object, posed as it is and as it should be.

    Args:
        encoder: A checkpoint of `PointNetPretraining`. Null pre-trains one first, on the training objects.
        pretraining: Config sections that are laid over that run's, such as {"run": {"total_steps": 1e5}}.
        num_points: Points in a cloud.
        feature_size: The PointNet's outputs.
        finetune: Give the actor and the critic a copy each, and train its weights. Else it is frozen.
        unit: The length, in metres, that is 1 in a cloud, so that objects keep their sizes. Null scales each
            cloud to a radius of 1, as geometry-dex does.
        frame: The axes in which both clouds are posed. In the `goal` frame, they show the turn that is left
            and the object's shape, and do not depend on where in the world the goal points.
    """

    encoder: str | None = None
    # The parser would build any class that it found under `Any`.
    pretraining: dict | None = None  # type: ignore[type-arg]
    num_points: int = 128
    feature_size: int = 512
    finetune: bool = False
    unit: float | None = None
    frame: Literal["world", "goal"] = "world"

    def __post_init__(self) -> None:
        require_positive(**{"point_cloud.feature_size": self.feature_size, "point_cloud.unit": self.unit})
        require(2 <= self.num_points <= 2048, f"num_points must be 2 to 2,048, but is {self.num_points}")

    def make_inputs(self, view: GoalView, envs: EnvFactory, may_finetune: bool = False) -> PointCloudInputs:
        """Return the input transform. With `finetune`, it leaves the encoding to the networks."""
        surfaces = envs.surfaces
        require(may_finetune or not self.finetune, "only DDPG can finetune its PointNet")
        encoder = None if self.finetune else PointNet(self.feature_size).requires_grad_(False)
        return PointCloudInputs(view, surfaces, encoder, self.num_points, self.unit, self.frame)

    def stage(self, algorithm: nn.Module) -> PointNetStage:
        """Return the stage that gives each of an algorithm's PointNets its pre-trained weights."""
        sizes = {"num_points": self.num_points, "feature_size": self.feature_size, "unit": self.unit}
        return PointNetStage(algorithm, sizes, self.encoder, self.pretraining)
