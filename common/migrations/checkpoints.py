"""The migrations of checkpoints, replay shards and reward models.

A checkpoint's config has been migrated before any of these steps sees it.
"""

import re
from collections.abc import Callable
from typing import Any

from rollforge.common.migrations import datasets, rewards, robots
from rollforge.common.migrations.configs import lineage

Stored = dict[str, Any]


def to_format_2(stored: Stored) -> None:
    """Format 2 has each optimiser's moments by parameter name.

    Format 1 has one flat vector, whose only key is the order in which the weights were then declared.
    """
    for optimizer in stored.get("optimizer_states", []):
        optimizer["declared"] = list(stored["state_dict"])


def with_named_moments(state: Stored, sizes: dict[str, int], declared: list[str]) -> Stored:
    """Finish `to_format_2` for one optimiser, since only the optimiser knows which weights are its own.

    Args:
        state: Its stored state.
        sizes: The size of each of its parameters, by name.
        declared: The order in which the algorithm now declares its parameters.
    """
    flat = state["state"].get(0)
    if flat is None:
        return state
    then = state.get("declared", [])  # a callback's optimiser has none
    names = list(sizes)
    if names == [name for name in declared if name in sizes] and sizes.keys() <= set(then):
        names = [name for name in then if name in sizes]
    named: dict[str, Stored] = {name: {} for name in names}
    for moment in ("exp_avg", "exp_avg_sq"):
        for name, part in zip(names, flat[moment].split([sizes[name] for name in names]), strict=True):
            named[name][moment] = part
    return {"state": named, "param_groups": [flat]}


def to_format_3(stored: Stored) -> None:
    """Format 3 gave the learned reward new settings, whose old values are in `settings.OLD_DEFAULTS`."""


def to_format_4(stored: Stored) -> None:
    for entry, change in _CHANGES_IN_FORMAT_4:
        if entry in stored:
            change(stored)


def algorithms_of(stored: Stored) -> list[str]:
    """Return the names of a checkpoint's algorithm, and of the classes whose settings it inherits."""
    config = stored["rollforge"].get("config")
    return lineage(config.get("model") if isinstance(config, dict) else None)


_RENAMED_WEIGHTS: dict[str, dict[str, str]] = {}
"""For each algorithm, patterns of old names in its `state_dict`, with what `re.sub` puts in their place."""


def _rename_weights(stored: Stored) -> None:
    """The optimisers' moments are stored under the names of their weights, and follow them."""

    patterns = rewards.ddpg_names(stored)
    for algorithm in algorithms_of(stored):
        patterns |= _RENAMED_WEIGHTS.get(algorithm, {})

    def renamed(name: Any) -> Any:
        for old, new in patterns.items() if isinstance(name, str) else ():
            name = re.sub(old, new, name)
        return name

    stored["state_dict"] = {renamed(name): weights for name, weights in stored["state_dict"].items()}
    for optimizer in stored.get("optimizer_states", []):
        optimizer["state"] = {renamed(name): moments for name, moments in optimizer["state"].items()}
        if "declared" in optimizer:
            optimizer["declared"] = [renamed(name) for name in optimizer["declared"]]


def _one_return_scale(stored: Stored) -> None:
    """PPO and XQC each had a scale of their own. The divisor stays, so values keep their meaning."""
    weights = stored["state_dict"]
    header = stored["rollforge"]
    header["running_returns"] = [{"return_scale": each} for each in header.get("running_returns", [])]
    if "returns.scale" in weights:
        for name in ("returns.largest_return", "returns.largest_reward"):
            weights[name] = weights["returns.scale"].new_zeros(())
    if "return_scale.moments.scale" in weights:
        for name in ("count", "mean", "variance", "shift", "scale"):
            weights[f"return_scale.{name}"] = weights.pop(f"return_scale.moments.{name}")
        least = weights["return_scale.largest_return"] / 5
        weights["return_scale.scale"] = weights["return_scale.scale"].maximum(least)


def _complete_spec(stored: Stored) -> None:
    """A run from before groups, masks and independent choices read its env without them."""
    plain = {"groups": (), "independent_choices": False, "action_mask": None, "expects_no_mask": False}
    header = stored["rollforge"]
    if "spec" in header:
        header["spec"] = spec = plain | header["spec"]
        spec["crops_images"] = bool(spec.get("image_shape")) or any(
            x["dtype"] == "uint8" for x in spec["groups"]
        )


def _complete_env_states(stored: Stored) -> None:
    """A MuJoCo world's `steps` were stored as `elapsed`, and earlier envs stored less than today's."""
    for data in (each for each in stored.values() if isinstance(each, dict)):
        for rank in data.get("ranks", []):
            for env in (rank["collector"] or {}).get("envs", []):
                if {"physics", "elapsed"} <= env.keys():
                    env["steps"] = env.pop("elapsed")
                    env.setdefault("seed", 0)
                elif {"actions", "outcome"} <= env.keys():
                    env.setdefault("steps", env["actions"]["shape"][0])
                    env.setdefault("streams", ["dict", []])
                    env.setdefault("checksums", [])


def _rename_hidden_states(stored: Stored) -> None:
    """PPO's collector kept a hidden state under the name of the step's output, such as `next_state`."""
    if "returns.scale" in stored["state_dict"]:  # only PPO and its subclasses have that
        for data in (each for each in stored.values() if isinstance(each, dict)):
            for rank in data.get("ranks", []):
                memory = (rank["collector"] or {}).get("memory", {})
                for name in ("state", "critic_state"):
                    if f"next_{name}" in memory:
                        memory[name] = memory.pop(f"next_{name}")


def _replay_to_one_ring(stored: Stored) -> None:
    from rollforge.common.migrations import replays  # it imports torch, which reading a config must not

    replays.to_one_ring(stored)


_CHANGES_IN_FORMAT_4: list[tuple[str, Callable[[Stored], None]]] = [
    ("state_dict", rewards.add_paid_range),
    ("state_dict", _rename_weights),
    ("replay", _replay_to_one_ring),
    ("state_dict", _one_return_scale),
    ("state_dict", _complete_env_states),
    ("state_dict", _rename_hidden_states),
    ("state_dict", robots.keep_quadruped_task),
    ("state_dict", _complete_spec),
    ("state_dict", rewards.add_reward_pipeline),
    ("state_dict", rewards.let_r2d2_read_rewards),
    ("replay", rewards.add_env_rewards),
    ("callbacks", rewards.reshape_reward_models),
    ("reward_model", rewards.reshape_reward_models),
    ("RolloutDataModule", datasets.move_state),  # after the changes of replays, since it makes one
]
"""Each change is given the whole file, if that has the entry. A shard has only `replay`, a reward model only
`reward_model`, and the `last.ckpt` of an early stage only `rollforge`."""
