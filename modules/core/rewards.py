"""The one ordered pipeline from the env's reward to the reward that an algorithm learns from."""

import contextlib
import copy
from collections.abc import Collection, Iterator
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng
from tensordict import TensorDict
from torch import Tensor

from rollforge.common.errors import RollforgeError
from rollforge.common.meter import Meter
from rollforge.modules.core.hooks import (
    AnyAlgorithm,
    ChunkHook,
    RevisedReward,
    RewardHook,
    RewardModel,
    RewardStage,
    reward_fields,
)


class RewardPipeline:
    """Passes fresh experience through the callbacks in config order: `on_reward`, and then `on_chunk`."""

    def apply(self, algorithm: AnyAlgorithm, chunk: TensorDict) -> None:
        """Give a fresh chunk, [B, T], the reward that the algorithm will learn from."""
        for callback in algorithm.hooks(RewardStage):
            if callback in algorithm.hooks(RewardHook):
                chunk["reward"] = callback.on_reward(chunk)
            if callback in algorithm.hooks(ChunkHook):
                self._call_on_chunk(algorithm, callback, chunk)

    def _call_on_chunk(self, algorithm: AnyAlgorithm, callback: ChunkHook, chunk: TensorDict) -> None:
        callback.on_chunk(algorithm, chunk)

    def applied_apart(self, algorithm: AnyAlgorithm, chunk: TensorDict) -> TensorDict:
        """Return held-out steps with the reward that `apply` would give them. No callback's state changes."""
        for callback in algorithm.hooks(RewardStage):
            if callback in algorithm.hooks(RewardHook):
                chunk["reward"] = callback.on_reward(chunk)
            if callback in algorithm.hooks(ChunkHook):
                chunk["reward"] = _dry_run(algorithm, callback, chunk)
        return chunk


class ReplayRewardPipeline(RewardPipeline):
    """Also passes replayed steps through the callbacks, wherever their stored reward is out of date.

    That is so under hindsight, with prior data, and under a learned reward that is still being revised. An
    `on_chunk` takes part once it has been seen to write the reward. It then gets dry runs, which leave its
    state unchanged.

    An algorithm that replays the field `env_reward` gets the env's own reward there, or 0 if a callback
    has replaced it.
    """

    def __init__(self) -> None:
        self._writers: dict[str, list[str]] = {}
        """The classes whose `on_chunk` writes the reward, each with the further fields that it reads."""
        self._has_seen_replacement = False
        self.further_fields: list[str] = []
        """What the replay keeps for the callbacks, beside the algorithm's own fields."""

    def replaces_env_reward(self, algorithm: AnyAlgorithm) -> bool:
        """Return whether the pipeline's result ignores what the env pays."""
        return self._has_seen_replacement or bool(algorithm.hooks(RewardModel))

    def stale_stages(self, algorithm: AnyAlgorithm) -> list[Any]:
        """Return the callbacks whose part of a stored reward may be out of date, in order."""
        stages: list[Any] = algorithm.hooks(RewardStage)
        models = [each for each in algorithm.hooks(RewardModel) if each in stages]
        if models:  # whatever came before the last one has been replaced
            stages = stages[stages.index(models[-1]) :]
        is_revised = any(each.is_being_revised for each in algorithm.hooks(RevisedReward) if each in stages)
        return stages if is_revised or algorithm.data.stores_env_rewards else []

    def _fields_needed(self, algorithm: AnyAlgorithm) -> list[str]:
        names: list[str] = []
        for callback in self.stale_stages(algorithm):
            if callback in algorithm.hooks(RewardHook):
                names += reward_fields(callback)
            names += self._writers.get(type(callback).__name__, [])
        return [name for name in dict.fromkeys(names) if name not in algorithm.replayed_fields]

    def apply(self, algorithm: AnyAlgorithm, chunk: TensorDict) -> None:
        keeps_env_reward = "env_reward" in algorithm.replayed_fields
        if keeps_env_reward:
            chunk["env_reward"] = chunk["reward"].clone()
        super().apply(algorithm, chunk)
        if keeps_env_reward and self.replaces_env_reward(algorithm):
            chunk["env_reward"].zero_()
        self.further_fields = self._fields_needed(algorithm)
        algorithm.data.require_recorded(self.further_fields)
        algorithm.data.fields[:] = [*algorithm.replayed_fields, *self.further_fields]

    def _call_on_chunk(self, algorithm: AnyAlgorithm, callback: ChunkHook, chunk: TensorDict) -> None:
        name = type(callback).__name__
        is_repeated = callback in self.stale_stages(algorithm)
        hides_env_reward = "env_reward" in chunk and not self.replaces_env_reward(algorithm)
        if not (is_repeated or hides_env_reward):
            callback.on_chunk(algorithm, chunk)
            return
        reward = chunk["reward"]
        version = reward._version
        before = chunk.exclude("reward").set("reward", reward.clone())
        callback.on_chunk(algorithm, chunk)
        was_written = chunk["reward"] is not reward or reward._version != version
        if not (was_written or (reward.is_cpu and not _agree(reward, before["reward"]))):
            return
        if name not in self._writers:
            self._writers[name] = _fields_read(algorithm, callback, before)
            self._has_seen_replacement |= _ignores_reward(algorithm, callback, before)
        if is_repeated:
            _require_stepwise(algorithm, callback, before, self._writers[name])

    def recompute(self, algorithm: AnyAlgorithm, batch: TensorDict) -> TensorDict:
        """Return replayed steps with today's reward, and without the further fields that computing it took.

        The steps may have any shape, which is that of their `reward`.
        """
        stages = self.stale_stages(algorithm)
        if not stages:
            return batch
        further = self.further_fields
        steps = _as_single_steps(batch, [*algorithm.replayed_fields, *further])
        for callback in stages:
            if callback in algorithm.hooks(RewardHook):
                steps["reward"] = callback.on_reward(steps)
            if type(callback).__name__ in self._writers:
                steps["reward"] = _dry_run(algorithm, callback, steps)
        return batch.exclude(*further).set("reward", steps["reward"].view_as(batch["reward"]))

    def state_dict(self) -> dict[str, Any]:
        return {
            "writers": self._writers,
            "has_seen_replacement": self._has_seen_replacement,
            "further_fields": self.further_fields,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._writers = dict(state["writers"])
        self._has_seen_replacement = state["has_seen_replacement"]
        self.further_fields = list(state["further_fields"])


def _as_single_steps(steps: TensorDict, fields: Collection[str]) -> TensorDict:
    """Return some fields as a chunk of [N, 1], in which no step has a neighbour."""
    reward = steps["reward"]
    rows = {name: steps[name].flatten(0, reward.ndim - 1)[:, None] for name in fields}
    return TensorDict(rows, batch_size=[reward.numel(), 1])


def _agree(first: Tensor, second: Tensor) -> bool:
    tolerance = 1e-4 * first.nan_to_num(0, 0, 0).abs().max().item()
    return torch.allclose(first.flatten(), second.flatten().to(first), 0, tolerance, equal_nan=True)


@contextlib.contextmanager
def _leaving_no_trace(algorithm: AnyAlgorithm, callback: Any) -> Iterator[Any]:
    """Yield a stand-in for a callback. Its state, its metrics and its random draws are undone afterwards."""
    stand_in = copy.copy(callback)
    for name, value in vars(callback).items():
        if isinstance(value, list | dict | set):
            setattr(stand_in, name, copy.copy(value))
    state = copy.deepcopy(callback.state_dict())
    generator_state = algorithm.generator.get_state()
    meter = algorithm.data.meter
    algorithm.data.meter = Meter()
    try:
        with isolate_rng(include_cuda=algorithm.device.type == "cuda"):
            yield stand_in
    finally:
        algorithm.data.meter = meter
        algorithm.generator.set_state(generator_state)
        if state:
            callback.load_state_dict(state)


def _dry_run(algorithm: AnyAlgorithm, callback: ChunkHook, steps: TensorDict) -> Tensor:
    """Return the reward that a callback's `on_chunk` would give some steps."""
    steps = steps.clone()
    with _leaving_no_trace(algorithm, callback) as stand_in:
        stand_in.on_chunk(algorithm, steps)
    reward: Tensor = steps["reward"]
    return reward


def _gives(algorithm: AnyAlgorithm, callback: ChunkHook, steps: TensorDict, expected: Tensor) -> bool:
    try:
        return _agree(expected, _dry_run(algorithm, callback, steps))
    except Exception:  # the user's code may raise anything for a field or a shape that it did not expect
        return False


def _fields_read(algorithm: AnyAlgorithm, callback: ChunkHook, chunk: TensorDict) -> list[str]:
    """Return the entries of a chunk that a callback cannot do without, beside those that are replayed."""
    expected = _dry_run(algorithm, callback, chunk)
    others = [name for name in map(str, chunk.keys()) if name not in algorithm.replayed_fields]
    return [name for name in others if not _gives(algorithm, callback, chunk.exclude(name), expected)]


def _ignores_reward(algorithm: AnyAlgorithm, callback: ChunkHook, chunk: TensorDict) -> bool:
    opposed = chunk.exclude("reward").set("reward", torch.where(chunk["reward"] > 0, -1.0, 1.0))
    result = _dry_run(algorithm, callback, chunk)
    return torch.equal(result, _dry_run(algorithm, callback, opposed))


def _require_stepwise(
    algorithm: AnyAlgorithm, callback: ChunkHook, chunk: TensorDict, further: list[str]
) -> None:
    """Refuse a callback that could not pay a replayed step what it pays that step within its chunk."""
    fields = [name for name in (*algorithm.replayed_fields, *further) if name in chunk]
    expected = _dry_run(algorithm, callback, chunk)
    if not _gives(algorithm, callback, _as_single_steps(chunk, fields), expected):
        raise RollforgeError(
            f"this run computes the rewards of replayed steps again, but what {type(callback).__name__} "
            "pays a step depends on the steps around it: have its on_env_step store what it needs of those "
            "in context.transition, and read that in on_chunk"
        )
