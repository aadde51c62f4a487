"""The settings of a policy that sees its object."""

from dataclasses import dataclass
from typing import Literal

from rollforge.common.errors import require, require_positive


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
