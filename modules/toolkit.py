"""The public building blocks of algorithms.

`ppo.py`, `sac.py`, `dqn.py` and `iql.py` import nothing else of rollforge, so a copy runs anywhere.
"""

from rollforge.common import ranks
from rollforge.common.errors import require, require_fraction, require_non_negative, require_positive
from rollforge.common.io.stored_file import header
from rollforge.common.modes import eval_mode
from rollforge.datamodules.protocols import Tensors
from rollforge.datamodules.rollout import RolloutDataModule
from rollforge.envs.base import EnvSpec
from rollforge.modules.core.actor_critic import ActorCritic
from rollforge.modules.core.history import MEMORY_GROUPS, HistoryAlgorithm
from rollforge.modules.core.kl_control import KLControl
from rollforge.modules.core.off_policy import OffPolicyAlgorithm, require_bounded_actions
from rollforge.modules.core.offline import OfflineAlgorithm
from rollforge.modules.core.optimizer import Adam, require_losses
from rollforge.modules.core.schedules import Schedule, scheduled
from rollforge.modules.core.warm_start import WarmStart
from rollforge.modules.h_term import BestEpisodes, HTerm
from rollforge.modules.losses.ppo import approximate_kl, clipped_policy_loss, clipped_value_loss, standardize
from rollforge.modules.losses.returns import (
    discount_for,
    explained_variance,
    generalized_advantage,
    td_target,
)
from rollforge.modules.networks.builder import build_network
from rollforge.modules.networks.distributions import distribution_for, masked
from rollforge.modules.networks.encoder import pixel_normalizer, unread_groups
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
from rollforge.modules.networks.squashed import SquashedActor, from_gaussian
from rollforge.modules.networks.value_scale import ValueScale
from rollforge.modules.pointnet.settings import PointCloud

__all__ = [
    "MEMORY_GROUPS",
    "ActorCritic",
    "Adam",
    "BestEpisodes",
    "EnvSpec",
    "HTerm",
    "HistoryAlgorithm",
    "KLControl",
    "NetworkSettings",
    "ObservationNormalizer",
    "OffPolicyAlgorithm",
    "OfflineAlgorithm",
    "PointCloud",
    "ReturnScale",
    "RolloutDataModule",
    "RunningMoments",
    "Schedule",
    "SquashedActor",
    "Tensors",
    "ValueScale",
    "WarmStart",
    "actor_and_critic",
    "approximate_kl",
    "build_network",
    "clipped_policy_loss",
    "clipped_value_loss",
    "discount_for",
    "distribution_for",
    "eval_mode",
    "explained_variance",
    "from_gaussian",
    "generalized_advantage",
    "header",
    "masked",
    "observation_normalizer",
    "one_network",
    "pixel_normalizer",
    "ranks",
    "require",
    "require_bounded_actions",
    "require_fraction",
    "require_losses",
    "require_no_memory",
    "require_non_negative",
    "require_positive",
    "scheduled",
    "standardize",
    "td_target",
    "unread_groups",
]
