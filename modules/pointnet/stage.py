"""The stage before a policy that sees point clouds: pre-training its PointNet."""

from pathlib import Path
from typing import Any

from torch import nn

from rollforge.common.errors import require
from rollforge.common.io import stored_file
from rollforge.modules.core.stages import SideRun, StageHost
from rollforge.modules.pointnet.network import PointNet
from rollforge.modules.pointnet.pretraining import POSES

_NAME = "pointnet"


class PointNetStage:
    """Loads the PointNets of an algorithm from the checkpoint `encoder`, or else from a pre-training run.

    `sizes` are the settings that the pre-training shares with the policy, and `overlay` has the user's own.
    """

    def __init__(
        self, algorithm: nn.Module, sizes: dict[str, Any], encoder: str | None, overlay: dict[str, Any] | None
    ) -> None:
        self._algorithm = algorithm
        self._sizes = sizes
        self._encoder = encoder
        self._overlay = overlay
        self.pretraining: SideRun | None = None

    def prepare(self, host: StageHost) -> None:
        self._host = host
        if host.takes_weights:
            return
        if self._encoder:
            self._load(Path(self._encoder).expanduser())
        else:
            self.pretraining = host.side_run(_NAME, self._pretraining_config(), self._overlay)
            self._require_size(self.pretraining.model.feature_size, "the pre-training")
            self._require_unit(self.pretraining.model.unit, "the pre-training")

    def run(self) -> None:
        if self.pretraining:
            self.pretraining.train()
            self._load(self._host.folder / _NAME / "checkpoints" / "last.ckpt")

    def _pretraining_config(self) -> dict[str, Any]:
        spec = self._host.data.spec
        objects = {k: v for k, v in self._host.data.env_kwargs.items() if k.startswith("mesh_")}
        objects |= {
            "train": [*spec.tasks[: spec.training_tasks]],
            "test": [*spec.tasks[spec.training_tasks :]],
        }
        data = {"env_id": POSES, "env_kwargs": objects, "num_envs": spec.training_tasks, "chunk_steps": 256}
        return {
            "model": {"class_path": "rollforge.PointNetPretraining", "init_args": self._sizes},
            "data": {"class_path": "rollforge.DatasetDataModule", "init_args": data},
            "run": {"total_steps": 3_000_000, "eval_every": 100_000},
        }

    def _require_size(self, size: object, origin: object) -> None:
        wanted = self._sizes["feature_size"]
        require(size == wanted, f"{origin} has {size} features, but point_cloud.feature_size is {wanted}")

    def _require_unit(self, unit: object, origin: object) -> None:
        theirs, ours = unit or "null", self._sizes["unit"] or "null"
        require(theirs == ours, f"{origin} has the unit {theirs}, but point_cloud.unit is {ours}")

    def _load(self, path: Path) -> None:
        checkpoint = stored_file.load(path, "encoder checkpoint")
        weights = checkpoint.get("state_dict", {})
        state = {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
        require("outputs.shift" in state, f"{path} holds no PointNet: give a checkpoint of its pre-training")
        self._require_size(len(state["outputs.shift"]), path)
        config = stored_file.header(checkpoint).get("config", {})
        self._require_unit(config.get("model", {}).get("init_args", {}).get("unit"), path)
        theirs, ours = stored_file.header(checkpoint)["spec"], self._host.data.spec
        seen = theirs["tasks"][: len(theirs["tasks"]) - theirs["held_out_tasks"]]
        leaked = [name for name in ours.tasks[ours.training_tasks :] if name in seen]
        require(not leaked, f"{path} was trained on {', '.join(leaked[:5])}, which this run holds out")
        for module in self._algorithm.modules():
            if isinstance(module, PointNet):
                module.load_state_dict(state)
