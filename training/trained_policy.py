"""A trained policy, as a user's own loop calls it. `B` is the number of rows in a batch."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from rollforge.common.errors import RollforgeError, require
from rollforge.datamodules.collector import compact, require_an_option
from rollforge.datamodules.protocols import Arrays, StepContext, with_missing_info
from rollforge.envs.base import Array, Step
from rollforge.envs.errors import FieldError
from rollforge.envs.spaces.masks import MASK_PLACES, MaskReader
from rollforge.modules.core.algorithm import Algorithm


@contextlib.contextmanager
def _refusing(wanted: str) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise RollforgeError(f"the policy takes {wanted}, but the caller {error}") from error


def _rows_in(batch: Any) -> int:
    if isinstance(batch, Mapping | tuple):
        return _rows_in(next(iter(batch.values() if isinstance(batch, Mapping) else batch), None))
    require(np.ndim(batch), "act_batch takes a batch of observations: for one, call act")
    return len(batch)


class TrainedPolicy:
    """A policy on an env's own observations and actions."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._codec = algorithm.data.factory.codec
        self._masks = MaskReader(self._codec.action_space)
        self.reset()

    def reset(self, rows: Any = None) -> None:
        """Forget the episode. Call this whenever the env resets.

        Args:
            rows: Between calls of `act_batch`, the rows whose episodes have ended, as flags or indices.
        """
        if rows is None:
            self._memory: Arrays = {}
            self._previous: Arrays = {}
            self._ended = np.zeros(0, bool)
        elif self._previous and np.size(rows):
            self._ended[np.asarray(rows)] = True

    def act(
        self, observation: Any, reward: float = 0.0, action_mask: Any = None, stochastic: bool = False
    ) -> Any:
        """Return the action for an observation.

        Args:
            observation: As the env gives it.
            reward: That of the previous step, which R2D2 reads.
            action_mask: The env's `info["action_mask"]` or `action_masks()`, if it has one.
            stochastic: Sample the action, with torch's global generator, in place of taking the likeliest.
        """
        with _refusing(f"one observation of size {self._codec.observation_size}"):
            flat = self._codec.encode_observation(observation)[None]
        mask = None if action_mask is None else self._masks.one(action_mask)[None]
        return self._codec.decode_action(self._step(compact(flat), reward, mask, stochastic)[0])

    def act_batch(
        self, observations: Any, rewards: Any = 0.0, action_mask: Any = None, stochastic: bool = False
    ) -> Any:
        """Return one action for each row, batched as a Gymnasium `VectorEnv` takes them.

        A policy with a memory keeps one for each row, so a row must stay the same env until `reset`.

        Args:
            observations: As a `VectorEnv` gives them, with the rows first in each part, or a list of rows.
            rewards: Those of the previous step, which R2D2 reads.
            action_mask: One mask for each row, if the env has masks beside its observations.
            stochastic: Sample the actions, as in `act`.
        """
        with _refusing("a batch of the env's observations (for one, call act)"):
            if isinstance(observations, list):
                require(observations, "act_batch needs at least one observation")
                flat = compact(np.stack([self._codec.encode_observation(each) for each in observations]))
            else:
                require(count := _rows_in(observations), "act_batch needs at least one observation")
                flat = self._codec.encode_observations(observations, count)
            mask = None if action_mask is None else self._masks.batch(action_mask, len(flat))
        return self._codec.decode_actions(self._step(flat, rewards, mask, stochastic))

    def _mask_input(self, observation: Array, mask: Array | None) -> Arrays:
        spec = self._algorithm.spec
        if not spec.action_mask:
            require(mask is None, "this policy was trained without action masks, so it takes none")
            return {}
        if mask is None:
            require(
                spec.mask_groups,
                f"this policy was trained with masks: pass {MASK_PLACES[spec.action_mask]} as action_mask",
            )
            mask = spec.mask_in(observation)
        size = sum(spec.action_choices)
        require(mask.shape[1] == size, f"action_mask must have {size} entries, but has {mask.shape[1]}")
        require_an_option(mask, spec)
        return {"action_mask": mask}

    def _step(self, observation: Array, reward: Any, mask: Array | None, stochastic: bool) -> Array:
        """Return the actions for encoded observations, [B, O], in the env's units."""
        require(np.isfinite(observation).all(), "the policy was given a NaN or infinite observation")
        count, hooks = len(observation), self._algorithm.data.step_hooks
        if count != len(self._ended):
            require(
                not self._memory,
                f"the policy remembers {len(self._ended)} episodes, but got {count} rows: call reset() first",
            )
            self.reset()
        ended = self._ended if self._previous else np.ones(count, bool)
        inputs = {"observation": observation, "is_first": ended} | self._mask_input(observation, mask)
        if self._previous and hooks:
            require(
                np.size(reward) in (1, count), f"{count} rows need as many rewards, not {np.size(reward)}"
            )
            paid, going = np.full(count, np.ravel(reward), np.float32), np.zeros(count, bool)
            outcome = {
                "reward": paid,
                "next_observation": observation,
                "terminated": going,
                "truncated": ended,
            }
            step = with_missing_info(Step(observation, paid, going, ended, observation, {}))
            context = StepContext(step, self._previous | outcome, inputs, self._memory, False)
            for hook in hooks:
                hook.on_env_step(context)
        with self._algorithm.sampling(torch.default_generator) if stochastic else contextlib.nullcontext():
            self._previous = inputs | self._algorithm.act(inputs, self._memory, explore=stochastic)
        self._ended = np.zeros(count, bool)
        return self._previous.pop("env_action")
