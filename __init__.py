"""rollforge: reinforcement learning on PyTorch Lightning.

The names below are the public API, and the names by which configs and checkpoints refer to
classes. Everything else may move. They load on first use, so env workers never import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollforge.common.errors import RollforgeError as RollforgeError
    from rollforge.datamodules.dataset import DatasetDataModule as DatasetDataModule
    from rollforge.datamodules.hindsight import HindsightDataModule as HindsightDataModule
    from rollforge.datamodules.off_policy import ReplayDataModule as ReplayDataModule
    from rollforge.datamodules.off_policy import SequenceDataModule as SequenceDataModule
    from rollforge.datamodules.offline import OfflineDataModule as OfflineDataModule
    from rollforge.datamodules.rollout import RolloutDataModule as RolloutDataModule
    from rollforge.envs.mujoco.task import MujocoTask as MujocoTask
    from rollforge.envs.mujoco.task import term as term
    from rollforge.envs.mujoco.worlds import Worlds as Worlds
    from rollforge.envs.tasks.legged.biped import Biped as Biped
    from rollforge.envs.tasks.legged.quadruped import Quadruped as Quadruped
    from rollforge.envs.wrappers import SuccessIfRewarded as SuccessIfRewarded
    from rollforge.modules.callbacks.atari import AtariProtocol as AtariProtocol
    from rollforge.modules.callbacks.curiosity.coverage import Coverage as Coverage
    from rollforge.modules.callbacks.curiosity.episodic import EpisodicNovelty as EpisodicNovelty
    from rollforge.modules.callbacks.curiosity.rnd import RND as RND
    from rollforge.modules.callbacks.reward.callback import RankedReward as RankedReward
    from rollforge.modules.callbacks.reward.person import PersonTeacher as PersonTeacher
    from rollforge.modules.callbacks.reward.teachers import Teacher as Teacher
    from rollforge.modules.callbacks.reward.teachers import TrueReturnTeacher as TrueReturnTeacher
    from rollforge.modules.callbacks.world_model.callback import EnsembleWorldModel as EnsembleWorldModel
    from rollforge.modules.cloning import BehaviorCloning as BehaviorCloning
    from rollforge.modules.core.algorithm import Algorithm as Algorithm
    from rollforge.modules.core.off_policy import OffPolicyAlgorithm as OffPolicyAlgorithm
    from rollforge.modules.core.optimizer import Adam as Adam
    from rollforge.modules.ddpg import DDPG as DDPG
    from rollforge.modules.dqn import DQN as DQN
    from rollforge.modules.iql import IQL as IQL
    from rollforge.modules.mbsac import MBSAC as MBSAC
    from rollforge.modules.networks.settings import NetworkSettings as NetworkSettings
    from rollforge.modules.ngu import NGU as NGU
    from rollforge.modules.pointnet.pretraining import PointNetPretraining as PointNetPretraining
    from rollforge.modules.pointnet.settings import PointCloud as PointCloud
    from rollforge.modules.ppo import PPO as PPO
    from rollforge.modules.ppo_h import ElegantPPO as ElegantPPO
    from rollforge.modules.r2d2 import R2D2 as R2D2
    from rollforge.modules.sac import SAC as SAC
    from rollforge.modules.xqc import XQC as XQC
    from rollforge.results.history import load_curves as load_curves
    from rollforge.training.api import evaluate as evaluate
    from rollforge.training.api import fit as fit
    from rollforge.training.api import load_policy as load_policy

__version__ = "0.2.0"

_CLASSES = {
    "Algorithm": "modules.core.algorithm",
    "AtariProtocol": "modules.callbacks.atari",
    "BehaviorCloning": "modules.cloning",
    "Coverage": "modules.callbacks.curiosity.coverage",
    "DatasetDataModule": "datamodules.dataset",
    "DDPG": "modules.ddpg",
    "DQN": "modules.dqn",
    "ElegantPPO": "modules.ppo_h",
    "EnsembleWorldModel": "modules.callbacks.world_model.callback",
    "EpisodicNovelty": "modules.callbacks.curiosity.episodic",
    "HindsightDataModule": "datamodules.hindsight",
    "IQL": "modules.iql",
    "MBSAC": "modules.mbsac",
    "NGU": "modules.ngu",
    "OfflineDataModule": "datamodules.offline",
    "PPO": "modules.ppo",
    "PersonTeacher": "modules.callbacks.reward.person",
    "PointNetPretraining": "modules.pointnet.pretraining",
    "R2D2": "modules.r2d2",
    "RND": "modules.callbacks.curiosity.rnd",
    "RankedReward": "modules.callbacks.reward.callback",
    "ReplayDataModule": "datamodules.off_policy",
    "RolloutDataModule": "datamodules.rollout",
    "SAC": "modules.sac",
    "SequenceDataModule": "datamodules.off_policy",
    "SuccessIfRewarded": "envs.wrappers",
    "TrueReturnTeacher": "modules.callbacks.reward.teachers",
    "XQC": "modules.xqc",
}
"""What a config may name, with the module of each."""

_HOMES = _CLASSES | {
    "Adam": "modules.core.optimizer",
    "MujocoTask": "envs.mujoco.task",
    "NetworkSettings": "modules.networks.settings",
    "OffPolicyAlgorithm": "modules.core.off_policy",
    "PointCloud": "modules.pointnet.settings",
    "Biped": "envs.tasks.legged.biped",
    "Quadruped": "envs.tasks.legged.quadruped",
    "RollforgeError": "common.errors",
    "Teacher": "modules.callbacks.reward.teachers",
    "Worlds": "envs.mujoco.worlds",
    "evaluate": "training.api",
    "fit": "training.api",
    "load_curves": "results.history",
    "load_policy": "training.api",
    "term": "envs.mujoco.task",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rollforge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"rollforge.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
