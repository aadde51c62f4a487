"""Holding an env's spaces against those that a checkpoint's weights were trained in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollforge.common.errors import require
from rollforge.envs.base import EnvSpec

OTHER_UNITS_REMEDY = "restore them, or train a new run from these weights with --run.init_from"


def require_as_trained(spec: EnvSpec, stored: Mapping[str, Any]) -> None:
    """Refuse observations that the weights cannot take, and actions that have other units."""
    for name in ("observation_size", "action_size", "discrete", "action_choices"):
        now = getattr(spec, name)
        then = stored.get(name, now)
        require(np.array_equal(then, now), f"the checkpoint's env has {name} {then}, but this env has {now}")
    theirs = [(group["name"], tuple(group["shape"])) for group in stored.get("groups", ())]
    ours = [(group.name, group.shape) for group in spec.groups]
    require(
        len(theirs) < 2 or theirs == ours,
        f"the checkpoint's env has the groups {theirs}, but this env has {ours}",
    )
    old_bounds = zip(stored["action_low"], stored["action_high"], strict=True)
    new_bounds = zip(spec.action_low, spec.action_high, strict=True)
    for index, (old, new) in enumerate(zip(old_bounds, new_bounds, strict=False)):
        require(
            np.allclose(old, new, rtol=1e-6, atol=0),
            f"the policy learned action {index} within the bounds [{old[0]:g}, {old[1]:g}], and its outputs "
            f"would mean something else within this env's [{new[0]:g}, {new[1]:g}]: {OTHER_UNITS_REMEDY}",
        )
