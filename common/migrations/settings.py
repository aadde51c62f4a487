"""How the settings have changed since config format 1, as tables.

A class is named without `rollforge.`, and its entry also holds for the classes that inherit its settings.
`run` stands for that section. A dotted name reaches into a nested setting.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

Settings = dict[str, Any]


class Subclass(NamedTuple):
    """A class that has taken settings over from its parent."""

    name: str
    unused: Settings
    """Each of those settings, with the value at which the subclass behaves as its parent does."""


# These two apply to every config and flag, whoever wrote it.

RENAMED: dict[str, dict[str, str | Callable[[Any], Settings]]] = {}
"""Each old name has its new one, or a function from its value to the settings that replace it."""

MOVED_TO_SUBCLASS: dict[str, Subclass] = {
    "PPO": Subclass(
        "ElegantPPO",
        {
            "observation_scale_limits": None,
            "value_target": "gae",
            "value_loss": "squared",
            "density_weight": 0.0,
            "sample_with_replacement": False,
            "separate_optimizers": False,
            "actor_every": 1,
        },
    ),
    "R2D2": Subclass(
        "NGU", {"arms": 1, "beta": 0.3, "explorer_gamma": 0.99, "relabel_ratio": 0.0, "eval_arm": "exploit"}
    ),
}
"""A config that uses one of the settings gets the subclass. Any other loses them."""

# These three apply only to what a run has stored, after `RENAMED` and before `MOVED_TO_SUBCLASS`.

OLD_DEFAULTS: dict[str, Settings] = {
    "run": {"keep_settings": True, "eval_max_steps": 10_000},
    "SAC": {"n_step": 1, "normalize_rewards": False, "entropy_per_action": -1.0},
    "XQC": {"normalize_observations": False},
    "R2D2": {"normalize_observations": False, "normalize_rewards": False},
    "DDPG": {"min_observation_std": 0.01, "normalize_rewards": False, "sees_achieved_goal": False},
    "Curiosity": {"normalize_observations": False},
    "EnsembleWorldModel": {"mean_loss": "likelihood"},
    "RankedReward": {"sees_actions": False, "spread_penalty": 0.0, "form": "network"},
}
"""For each new setting and each changed default, the value that keeps an earlier run as it was."""

OLD_QUADRUPED: Settings = {
    "terrain": "flat",
    "height_scan": False,
    "measures_velocity": True,
    "keep_damping": False,
    "prior": False,
    "mirror": False,
    "reward_weights.squared_torque": 0,
    "reward_weights.near_limits": 0,
    "randomization.joint_damping": None,
    "randomization.joint_friction": None,
    "randomization.encoder_offset": None,
    "randomization.delay": None,
}

OLD_ENV_DEFAULTS: dict[str, Settings] = {"rollforge/Quadruped-*": OLD_QUADRUPED}
"""The same for `data.env_kwargs`, by a pattern of env ids such as `rollforge/Quadruped-*`."""


def _members_as_they_were(settings: Settings) -> None:
    """A reward's `members: 1` gave three networks if there was a teacher or a spread penalty."""
    penalty = settings["spread_penalty"]
    if penalty == "auto":
        penalty = settings["hidden_sizes"]
    if settings["members"] == 1 and (penalty or settings.get("teacher")):
        settings["members"] = None


OLD_MEANINGS: dict[str, Callable[[Settings], None]] = {"RankedReward": _members_as_they_were}
"""A function changes a class's stored settings in place, where a value has come to mean something else."""

# These two say which entries hold for a class.

PARENTS = {
    "EpisodicNovelty": "Curiosity",
    "HindsightDataModule": "ReplayDataModule",
    "MBSAC": "SAC",
    "RND": "Curiosity",
    "ReplayDataModule": "RolloutDataModule",
    "SequenceDataModule": "ReplayDataModule",
}
"""Our classes that pass `**kwargs` on to their parent."""

TELLTALE_SETTINGS = {
    "MBSAC": {"return_lambda", "critic_targets", "uniform_warmup"},
    "SAC": {"learn_temperature", "uniform_warmup"},
    "PPO": {"ratio_clip_schedule", "recompute_advantages"},
    "XQC": {"final_learning_rate", "decay_steps", "actor_every"},
    "DDPG": {"random_action_ratio", "normalized_limit"},
    "R2D2": {"epsilon_spread", "value_rescale"},
    "BehaviorCloning": {"demonstrations", "best_share"},
    "HindsightDataModule": {"goals_per_step", "worker_timeout"},
    "SequenceDataModule": {"importance_updates", "worker_timeout"},
    "ReplayDataModule": {"warmup_steps", "worker_timeout"},
    "RolloutDataModule": {"num_eval_envs", "worker_timeout"},
    "EnsembleWorldModel": {"max_epoch_batches", "horizon_steps"},
    "EpisodicNovelty": {"kernel_eps", "classifier_size"},
    "RND": {"statistics_steps", "weight_penalty"},
    "RankedReward": {"snippet_lengths", "pairs_per_step"},
}
"""A migration may not import a user's class. The first entry whose settings it has names its parent."""
