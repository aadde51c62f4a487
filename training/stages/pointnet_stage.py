"""The stage before a policy that sees point clouds: pre-training its PointNet."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rollforge.common import stored_file
from rollforge.common.errors import log, require
from rollforge.modules.ddpg import DDPG
from rollforge.modules.pointnet_pretraining import POSES
from rollforge.training.config.parser import InlineConfig, RollforgeCLI
from rollforge.training.run_folder import RunFolder


class PointNetStage:
    """Runs in one process, before any other rank is launched. Making it writes nothing."""

    def __init__(
        self, cli: RollforgeCLI, policy: DDPG, folder: RunFolder, make_run: Callable[[Sequence[Any]], Any]
    ) -> None:
        assert policy.point_cloud is not None
        self._cli, self._policy, self._settings, self._folder = cli, policy, policy.point_cloud, folder
        self._last = folder.path / "pointnet" / "checkpoints" / "last.ckpt"
        self._run: Any = None
        if self._settings.encoder:
            self._load(Path(self._settings.encoder).expanduser())
        elif self._last.exists():
            self._run = make_run(["--ckpt_path", str(self._last), *cli.trust_flags])
        else:
            if folder.in_place:
                shutil.rmtree(self._last.parents[1], ignore_errors=True)  # cut short before its first save
            self._run = make_run(self._arguments())
            self._require_size(self._run.cli.model.feature_size, "the pre-training")
        cli.activate()

    def _arguments(self) -> list[str]:
        cli, settings, spec = self._cli, self._settings, self._cli.datamodule.spec
        objects = {k: v for k, v in cli.datamodule.env_kwargs.items() if k.startswith("mesh_")}
        objects |= {
            "train": [*spec.tasks[: spec.training_tasks]],
            "test": [*spec.tasks[spec.training_tasks :]],
        }
        sizes = {"num_points": settings.num_points, "feature_size": settings.feature_size}
        data = {"env_id": POSES, "env_kwargs": objects, "num_envs": spec.training_tasks, "chunk_steps": 256}
        config = {
            "seed_everything": cli.resolved["seed_everything"],
            "model": {"class_path": "rollforge.PointNetPretraining", "init_args": sizes},
            "data": {"class_path": "rollforge.RolloutDataModule", "init_args": data},
            "run": {"total_steps": 3_000_000, "eval_every": 100_000, "threads": cli.run.threads},
            "trainer": {k: cli.resolved["trainer"][k] for k in ("accelerator", "enable_progress_bar")},
        }
        overlay = InlineConfig.flags(settings.pretraining) if settings.pretraining else []
        return [*InlineConfig.flags(config), *overlay, "--run.dir", str(self._last.parents[1])]

    def _require_size(self, size: int, origin: object) -> None:
        wanted = self._settings.feature_size
        require(size == wanted, f"{origin} has {size} features, but point_cloud.feature_size is {wanted}")

    def _load(self, path: Path) -> None:
        checkpoint = stored_file.load(path, "encoder checkpoint")
        weights = checkpoint.get("state_dict", {})
        state = {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
        require("outputs.shift" in state, f"{path} holds no PointNet: give a checkpoint of its pre-training")
        self._require_size(len(state["outputs.shift"]), path)
        theirs, ours = stored_file.header(checkpoint)["spec"], self._cli.datamodule.spec
        seen = theirs["tasks"][: len(theirs["tasks"]) - theirs["held_out_tasks"]]
        leaked = [name for name in ours.tasks[ours.training_tasks :] if name in seen]
        require(not leaked, f"{path} was trained on {', '.join(leaked[:5])}, which this run holds out")
        self._policy.load_encoder(state)

    def run(self) -> None:
        if not self._run:
            return
        self._folder.train_stage("pointnet", self._run)
        self._load(self._last)
        log.info("== Stage: policy")
        self._cli.activate()
