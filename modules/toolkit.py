"""The public building blocks of algorithms.

`ppo.py`, `sac.py`, `dqn.py` and `iql.py` import nothing else of rollforge, so a copy runs anywhere.
"""

from rollforge.common import ranks
from rollforge.common.devices import upload
from rollforge.common.errors import log, require, require_fraction, require_non_negative, require_positive
from rollforge.common.modes import eval_mode, varies_with_mode
from rollforge.datamodules.protocols import Arrays, Tensors
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.envs.spaces.inference import ABILITIES
from rollforge.modules.core.actor_critic import ActorCritic
from rollforge.modules.core.algorithm import Algorithm
from rollforge.modules.core.kl_control import KLControl
from rollforge.modules.core.off_policy import OffPolicyAlgorithm
from rollforge.modules.core.offline import OfflineAlgorithm
from rollforge.modules.core.optimizer import Adam
from rollforge.modules.core.schedules import Schedule, scheduled
from rollforge.modules.h_term import BestEpisodes, HTerm
from rollforge.modules.losses.ppo import approximate_kl, clipped_policy_loss, clipped_value_loss, standardize
from rollforge.modules.losses.returns import explained_variance, generalized_advantage, td_target
from rollforge.modules.networks.builder import build_network, init_orthogonal
from rollforge.modules.networks.choices import distribution_for, masked, output_size
from rollforge.modules.networks.distributions import ActionBound, ActionScaler
from rollforge.modules.networks.encoder import unread_groups
from rollforge.modules.networks.mlp import Activation
from rollforge.modules.networks.normalizer import (
    ObservationNormalizer,
    RunningMoments,
    observation_normalizer,
)
from rollforge.modules.networks.return_scale import ReturnScale
from rollforge.modules.networks.settings import (
    NetworkSettings,
    actor_and_critic,
    one_network,
    require_no_memory,
)
from rollforge.modules.networks.trunk import build_trunk
from rollforge.modules.networks.value_scale import ValueScale

__all__ = [
    "ABILITIES",
    "ActionBound",
    "ActionScaler",
    "Activation",
    "ActorCritic",
    "Adam",
    "Algorithm",
    "Arrays",
    "BestEpisodes",
    "EnvSpec",
    "HTerm",
    "KLControl",
    "NetworkSettings",
    "ObservationNormalizer",
    "OffPolicyAlgorithm",
    "OfflineAlgorithm",
    "ReturnScale",
    "RolloutDataModule",
    "RunningMoments",
    "Schedule",
    "Tensors",
    "ValueScale",
    "actor_and_critic",
    "approximate_kl",
    "build_network",
    "build_trunk",
    "clipped_policy_loss",
    "clipped_value_loss",
    "distribution_for",
    "eval_mode",
    "explained_variance",
    "generalized_advantage",
    "init_orthogonal",
    "log",
    "masked",
    "observation_normalizer",
    "one_network",
    "output_size",
    "ranks",
    "require",
    "require_fraction",
    "require_no_memory",
    "require_non_negative",
    "require_positive",
    "scheduled",
    "standardize",
    "td_target",
    "unread_groups",
    "upload",
    "varies_with_mode",
]
