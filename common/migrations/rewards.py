"""What format 4 changed about rewards: their pipeline, the learned ones, and R2D2's and DDPG's state."""

import re
from typing import Any

Stored = dict[str, Any]


def add_reward_pipeline(stored: Stored) -> None:
    """The pipeline finds out with the next chunk which callbacks write the reward."""
    nothing_seen = {"writers": {}, "has_seen_replacement": False, "further_fields": []}
    stored["rollforge"]["reward_pipeline"] = nothing_seen


def let_r2d2_read_rewards(stored: Stored) -> None:
    """R2D2 always read the previous reward. It goes on until a chunk shows that a callback replaces it."""
    weights = stored["state_dict"]
    if "updates" in weights and any(name.startswith("network.advantage.") for name in weights):
        weights["reads_reward"] = weights["updates"].new_ones(()).bool()


def add_env_rewards(stored: Stored) -> None:
    """R2D2's replay had one reward, which its network also read."""
    replay = stored["replay"].get("data") or {}
    if "states" in replay and "rows" in replay:
        replay["rows"]["env_reward"] = replay["rows"]["reward"]


def ddpg_names(stored: Stored) -> dict[str, str]:
    """Return patterns of DDPG's old names, with the new ones. Only a cloud still has a fused network."""
    names = list(stored["state_dict"])
    if not any(name.startswith("target_actor.mlp.") for name in names):
        return {}
    if any(re.match(r"actor\.embeddings\.", name) for name in names):
        return {r"^encoder\.": "goal_inputs.encoder."}
    return {r"^((target_)?(actor|critic))\.mlp\.": r"\1."}


def add_paid_range(stored: Stored) -> None:
    """DDPG's range of rewards starts empty, and follows the replay. This comes before the renaming."""
    if ddpg_names(stored):
        weights = stored["state_dict"]
        for name in ("paid_range.low", "paid_range.high"):
            weights[name] = weights["normalizer.scale"].new_zeros(())


def reshape_reward_models(stored: Stored) -> None:
    """A learned reward read the whole observation as one vector, and in format 1 no action."""
    for state in (stored.get("reward_model"), *stored.get("callbacks", {}).values()):
        if isinstance(state, dict) and {"shape", "assessment"} <= state.keys():
            shape = {name: value for name, value in state["shape"].items() if name != "observation_size"}
            state["shape"] = {"action_size": 0, "conv_channels": None, "inputs": None} | shape
