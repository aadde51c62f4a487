"""rollforge: reinforcement learning on PyTorch Lightning.

The names below are the public API, and the names by which configs and checkpoints refer to
classes. Everything else may move. They load on first use, so env workers never import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollforge.common.errors import RollforgeError as RollforgeError
    from rollforge.datamodules.hindsight_replay import HindsightDataModule as HindsightDataModule
    from rollforge.datamodules.replay import ReplayDataModule as ReplayDataModule
    from rollforge.datamodules.rollout import RolloutDataModule as RolloutDataModule
    from rollforge.datamodules.sequence_replay import SequenceDataModule as SequenceDataModule
    from rollforge.envs.tasks.mujoco_task import MujocoTask as MujocoTask
    from rollforge.envs.tasks.quadruped.task import Quadruped as Quadruped
    from rollforge.envs.tasks.terms import term as term
    from rollforge.envs.tasks.worlds import Worlds as Worlds
    from rollforge.envs.wrappers import SuccessIfRewarded as SuccessIfRewarded
    from rollforge.modules.callbacks.episodic_novelty import EpisodicNovelty as EpisodicNovelty
    from rollforge.modules.callbacks.ranked_reward import RankedReward as RankedReward
    from rollforge.modules.callbacks.rnd import RND as RND
    from rollforge.modules.callbacks.world_model import EnsembleWorldModel as EnsembleWorldModel
    from rollforge.modules.cloning import BehaviorCloning as BehaviorCloning
    from rollforge.modules.core.algorithm import Algorithm as Algorithm
    from rollforge.modules.core.off_policy import OffPolicyAlgorithm as OffPolicyAlgorithm
    from rollforge.modules.core.optimizer import Adam as Adam
    from rollforge.modules.ddpg import DDPG as DDPG
    from rollforge.modules.mbsac import MBSAC as MBSAC
    from rollforge.modules.networks.point_cloud import PointCloud as PointCloud
    from rollforge.modules.networks.settings import NetworkSettings as NetworkSettings
    from rollforge.modules.pointnet_pretraining import PointNetPretraining as PointNetPretraining
    from rollforge.modules.ppo import PPO as PPO
    from rollforge.modules.r2d2 import R2D2 as R2D2
    from rollforge.modules.rankings.teachers import Teacher as Teacher
    from rollforge.modules.rankings.teachers import TrueReturnTeacher as TrueReturnTeacher
    from rollforge.modules.sac import SAC as SAC
    from rollforge.modules.xqc import XQC as XQC
    from rollforge.training.api import fit as fit
    from rollforge.training.api import load_policy as load_policy
    from rollforge.training.callbacks.coverage import Coverage as Coverage
    from rollforge.training.person_teacher import PersonTeacher as PersonTeacher

__version__ = "0.1.0"

_CLASSES = {
    "Algorithm": "modules.core.algorithm",
    "BehaviorCloning": "modules.cloning",
    "Coverage": "training.callbacks.coverage",
    "DDPG": "modules.ddpg",
    "EnsembleWorldModel": "modules.callbacks.world_model",
    "EpisodicNovelty": "modules.callbacks.episodic_novelty",
    "HindsightDataModule": "datamodules.hindsight_replay",
    "MBSAC": "modules.mbsac",
    "PPO": "modules.ppo",
    "PersonTeacher": "training.person_teacher",
    "PointNetPretraining": "modules.pointnet_pretraining",
    "R2D2": "modules.r2d2",
    "RND": "modules.callbacks.rnd",
    "RankedReward": "modules.callbacks.ranked_reward",
    "ReplayDataModule": "datamodules.replay",
    "RolloutDataModule": "datamodules.rollout",
    "SAC": "modules.sac",
    "SequenceDataModule": "datamodules.sequence_replay",
    "SuccessIfRewarded": "envs.wrappers",
    "TrueReturnTeacher": "modules.rankings.teachers",
    "XQC": "modules.xqc",
}
"""What a config may name, with the module of each."""

_HOMES = _CLASSES | {
    "Adam": "modules.core.optimizer",
    "MujocoTask": "envs.tasks.mujoco_task",
    "NetworkSettings": "modules.networks.settings",
    "OffPolicyAlgorithm": "modules.core.off_policy",
    "PointCloud": "modules.networks.point_cloud",
    "Quadruped": "envs.tasks.quadruped.task",
    "RollforgeError": "common.errors",
    "Teacher": "modules.rankings.teachers",
    "Worlds": "envs.tasks.worlds",
    "fit": "training.api",
    "load_policy": "training.api",
    "term": "envs.tasks.terms",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollforge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rollforge.{_HOMES[name]}"), name)
