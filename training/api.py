"""The commands, from Python."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rollforge.common.errors import require
from rollforge.datamodules.collector import compact, require_an_option
from rollforge.datamodules.protocols import Arrays, StepContext, shown_to_hooks
from rollforge.envs.base import Array, Step
from rollforge.envs.spaces.codec import shape_action
from rollforge.envs.spaces.masks import flat_mask
from rollforge.modules.core.algorithm import Algorithm
from rollforge.training.config.config import Config
from rollforge.training.console import prepare_console
from rollforge.training.policy import restore_policy
from rollforge.training.run import Run


def fit(config: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Path:
    """Train as the `fit` command does, and return the run folder.

    Args:
        config: A config's path, or a preset's name. A resume needs none.
        overrides: Values by flag name, such as {"run.total_steps": 1e5} or {"ckpt_path": path}. A value
            may be a Python object: an env factory as `data.env_id`, callbacks, a logger, or anything that
            the model takes. No file can hold those, so a resume needs them again.
    """
    prepare_console()
    settings = ({} if config is None else {"config": config}) | dict(overrides or {})
    return Run(Config(settings.items())).complete()


class TrainedPolicy:
    """A deterministic policy for one env, on that env's own observations and actions."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._factory = algorithm.data.factory
        self.reset()

    def reset(self) -> None:
        """Forget the episode. Call this whenever the env resets."""
        self._memory: Arrays = {}
        self._previous: Arrays = {}

    def _mask(self, observation: Array, given: Any) -> Arrays:
        spec = self._algorithm.spec
        if not spec.action_mask:
            require(given is None, "this policy was trained without action masks, so it takes none")
            return {}
        size = sum(spec.action_choices)
        if given is None and spec.mask_groups:
            given = spec.mask_in(observation)
        elif given is None:
            warnings.warn("this policy was trained with action masks: pass action_mask to act", stacklevel=3)
        mask = flat_mask(np.ones(size) if given is None else given, self._factory.spaces[1])[None]
        require(mask.size == size, f"action_mask must have {size} entries, but has {mask.size}")
        require_an_option(mask, spec)
        return {"action_mask": mask}

    def act(self, observation: Any, reward: float = 0.0, action_mask: Any = None) -> Any:
        """Return the action for an observation.

        Args:
            observation: As the env gives it.
            reward: That of the previous step, which R2D2 reads.
            action_mask: The env's `info["action_mask"]` or `action_masks()`, if it has one.
        """
        flat = compact(self._factory.flatten(observation))[None]
        size = self._algorithm.spec.observation_size
        require(flat.size == size, f"the policy takes one observation of size {size}, but got {flat.size}")
        inputs = {"observation": flat, "is_first": np.array([not self._previous])}
        inputs |= self._mask(flat, action_mask)
        if self._previous:
            paid, going = np.array([reward], np.float32).reshape(1), np.array([False])
            outcome = {"reward": paid, "next_observation": flat, "terminated": going, "truncated": going}
            step = shown_to_hooks(Step(flat, paid, going, going, flat, {}))
            for hook in self._algorithm.data.step_hooks:
                hook.on_env_step(StepContext(step, self._previous | outcome, inputs, self._memory, False))
        self._previous = inputs | self._algorithm.act(inputs, self._memory, explore=False)
        return shape_action(self._factory.spaces[1], self._previous.pop("env_action")[0])


def load_policy(
    path: str | Path, trust: Sequence[str] = (), overrides: Mapping[str, Any] | None = None
) -> TrainedPolicy:
    """Load a checkpoint's policy, on the CPU. Its env must be installed.

    Args:
        path: The checkpoint.
        trust: Modules of your own that the checkpoint may name, and so have imported.
        overrides: As for `fit`. A run that was given an env factory or networks as objects needs them again.
    """
    settings = {**(overrides or {}), "ckpt_path": path, "run.trust": trust, "trainer.accelerator": "cpu"}
    algorithm = restore_policy(Config(settings.items(), "test"))
    algorithm.make_deterministic()
    return TrainedPolicy(algorithm)
