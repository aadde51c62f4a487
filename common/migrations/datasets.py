"""Cloning and the PointNet's pre-training once stepped envs to pace their updates, and now take a dataset."""

from typing import Any

from rollforge.common.migrations.settings import Settings

_LEARNERS = {"BehaviorCloning", "PointNetPretraining"}


def name_data_module(config: Settings, algorithms: list[str]) -> None:
    """Name the dataset's module in a stored config. It has the same settings."""
    data = config.get("data")
    is_rollout = isinstance(data, dict) and data.get("class_path") == "rollforge.RolloutDataModule"
    if is_rollout and _LEARNERS & set(algorithms):
        config["data"]["class_path"] = "rollforge.DatasetDataModule"


def move_state(stored: dict[str, Any]) -> None:
    """Lightning stores a data module under its class's name. A clone's steps become its dataset."""
    data = stored["rollforge"].get("config", {}).get("data", {})
    if data.get("class_path") == "rollforge.DatasetDataModule":
        stored["DatasetDataModule"] = stored.pop("RolloutDataModule")
    if "demonstrations" in stored:
        stored["replay"] = {"data": {"dataset": stored.pop("demonstrations"), "fingerprint": None}}
