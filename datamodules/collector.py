"""The acting loop. `B` envs, `T` steps in a chunk, and `M` options over all choices of an action."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.chunks import CarryoverBuffer, ChunkBuffer
from rollforge.datamodules.protocols import (
    Arrays,
    EnvStepHook,
    FastSteps,
    Policy,
    StepContext,
    Tensors,
    with_missing_info,
)
from rollforge.envs.backends.tensors import TensorEnv, info_means, stacked_info
from rollforge.envs.base import Array, EnvSpec, VectorEnv
from rollforge.envs.info import OUTCOMES, Numbers, means_per_step, outcome

Episode = dict[str, float]
"""A finished episode: its `env`, true `return` and `length`, and the `outcome` that its env reported."""

LearnedReward = Callable[[Tensors], torch.Tensor]


def fetch_masks(envs: VectorEnv, spec: EnvSpec, reached: Array, observation: Array) -> tuple[Array, Array]:
    """Return the masks, [B, M], where the latest step led, and where the envs act next."""
    assert spec.action_mask is not None
    if spec.action_mask == "observation":
        there, next_ = spec.mask_in(reached), spec.mask_in(observation)
    else:
        there, next_ = envs.action_masks(spec.action_mask).swapaxes(0, 1)
    if envs.needs_autoreset is not None:  # they ignore their actions, and a final state may allow none
        next_ = next_ | envs.needs_autoreset[:, None]
    return there, next_


def require_an_option(mask: Array, spec: EnvSpec) -> None:
    starts = np.cumsum([0, *spec.action_choices[:-1]])
    for env in np.flatnonzero(~np.logical_or.reduceat(mask, starts, axis=1).all(1)):
        raise RollforgeError(
            f"the action mask of env {env} allows no action, but its episode has not ended: "
            "end the episode there, or allow an action that does nothing"
        )


class _Report(NamedTuple):
    """What one step of every env adds to the record of episodes. Each entry is [B]."""

    reward: Any
    ended: Any
    info: Mapping[str, Any]
    idle: Array | None = None


class Collector:
    """Steps envs with a policy, on arrays or on tensors. Episodes run on from one call to the next.

    Args:
        envs: The envs, which it resets with `seed`.
        hooks: They see each step.
        training: What the hooks are told.
        learned_reward: With it, the episodes of `step` also have a `learned_return`.
        spec: The env as the policy reads it. With masks, steps have `action_mask` and `next_action_mask`.
        device: Keep the steps of a `TensorEnv` there. The host then waits only at a chunk's end, so there
            can be no hooks, and only `collect` applies.
        max_carryover_steps: See `CarryoverBuffer`.
    """

    def __init__(
        self,
        envs: VectorEnv,
        seed: int,
        hooks: Sequence[EnvStepHook] = (),
        training: bool = True,
        learned_reward: LearnedReward | None = None,
        spec: EnvSpec | None = None,
        device: torch.device | None = None,
        max_carryover_steps: int = 0,
    ) -> None:
        self.envs = envs
        self.device = device
        self._hooks = hooks
        self._training = training
        self._learned_reward = learned_reward
        self._masked = spec if spec and spec.action_mask else None
        self._xp: Any = np
        self._reset: Callable[[int], Any] = envs.reset
        self._step: Callable[[Any], Any] = envs.step
        if device:
            assert isinstance(envs, TensorEnv) and not hooks
            self._xp = torch
            self._reset = torch.no_grad()(envs.reset_tensors)
            self._step = functools.partial(envs.step_from, device)
        self._chunks: ChunkBuffer | CarryoverBuffer
        if envs.needs_autoreset is None:
            self._chunks = ChunkBuffer(functools.partial(self._xp.zeros, device=device))
        else:
            self._chunks = CarryoverBuffer(envs.num_envs, max_carryover_steps)
        self.info: Numbers = {}
        """That of the latest `step`."""
        self.info_means: dict[str, tuple[float, int]] = {}
        """The means of `info` over the latest chunk, each with the number of steps that reported it."""
        self.infos: list[Array] = []
        """The `Step.infos` of the latest chunk, if the envs keep them."""
        self.fast_steps: FastSteps | None = None
        """Takes all steps of a chunk but the first, if no hook must see them."""
        self.restart(seed)

    def _copy(self, values: Any, dtype: Any) -> Any:
        """An env may overwrite what it has returned."""
        return self._xp.asarray(values, dtype=dtype, device=self.device, copy=True)

    def _observed(self, values: Any) -> Any:
        return self._copy(values, values.dtype if values.dtype == self._xp.uint8 else self._xp.float32)

    def restart(self, seed: int) -> None:
        """Begin a new episode in every env."""
        count = self.envs.num_envs
        self._inputs: dict[str, Any] = {
            "observation": self._observed(self._reset(seed)),
            "is_first": self._xp.ones(count, dtype=self._xp.bool, device=self.device),
        }
        self._fetch_mask()
        self._memory: dict[str, Any] = {}
        self._chunks.clear()
        self.running: Arrays = {"return": np.zeros(count), "length": np.zeros(count)}
        """The episodes in progress, so far."""
        if self._learned_reward:
            self.running["learned_return"] = np.zeros(count)

    def _fetch_mask(self) -> None:
        if self._masked:
            seen = self._inputs["observation"]
            self._inputs["action_mask"] = fetch_masks(self.envs, self._masked, seen, seen)[1]

    def _advance(self, policy: Policy, explore: bool) -> tuple[dict[str, Any], _Report]:
        """Take one step in every env, and return the transitions."""
        xp = self._xp
        if self._masked and not self.device:
            require_an_option(self._inputs["action_mask"], self._masked)
        row = self._inputs | policy.act(self._inputs, self._memory, explore)
        step = self._step(row.pop("env_action"))
        row["reward"] = self._copy(step.reward, xp.float32)
        row["next_observation"] = self._observed(step.next_observation)
        row["terminated"] = self._copy(step.terminated, xp.bool)
        row["truncated"] = self._copy(step.truncated, xp.bool)
        ended = row["terminated"] | row["truncated"]
        report = _Report(self._copy(step.reward, xp.float64), ended, step.info, step.idle)

        is_first = self._copy(ended, xp.bool) if step.idle is None else ended | step.idle
        self._inputs = {"observation": self._observed(step.observation), "is_first": is_first}
        if self._masked:
            masks = fetch_masks(self.envs, self._masked, row["next_observation"], self._inputs["observation"])
            row["next_action_mask"], self._inputs["action_mask"] = masks
        if self._learned_reward:
            self.running["learned_return"] += self._learned_reward(_tensors(row)).cpu().numpy()
        if step.infos is not None and self._training:
            self.infos.append(step.infos)
        if self._hooks:
            context = StepContext(with_missing_info(step), row, self._inputs, self._memory, self._training)
            for hook in self._hooks:
                hook.on_env_step(context)
        return row, report

    def _count(self, report: _Report) -> list[Episode]:
        """Add a step to the episodes in progress, and return those that it has ended."""
        self.running["return"] += report.reward
        self.running["length"] += 1
        if report.idle is not None:
            for values in self.running.values():
                values[report.idle] = 0.0
        episodes = []
        for env in report.ended.nonzero()[0].tolist():
            episode = {name: float(values[env]) for name, values in outcome(report.info).items()}
            episode = {name: value for name, value in episode.items() if not math.isnan(value)}
            for name, values in self.running.items():
                episode[name] = float(values[env])
                values[env] = 0.0
            episodes.append({"env": float(env), **episode})
        return episodes

    def step(self, policy: Policy, explore: bool) -> tuple[Arrays, list[Episode]]:
        """Return one transition per env, and the episodes that ended with it."""
        row, report = self._advance(policy, explore)
        self.info = report.info
        return row, self._count(report)

    def collect(self, policy: Policy, steps: int) -> tuple[TensorDict, list[Episode]]:
        """Return a chunk of exploring transitions, [B, T], and the episodes that ended in it."""
        self.infos = []
        reports = []
        self._chunks.begin(steps)
        while not self._chunks.is_full():
            row, report = self._advance(policy, explore=True)
            self._chunks.add(row, report.idle)
            reports.append(report)
            if len(reports) == 1 < steps:
                reports += self._advance_fast(steps - 1, row, report)
        chunk = TensorDict(_tensors(self._chunks.take()), batch_size=[self.envs.num_envs, steps])
        if self.device:
            reports = self._read_from_device(chunk, reports)
        else:
            self.info_means = means_per_step([report.info for report in reports])
        return chunk, [episode for report in reports for episode in self._count(report)]

    def _advance_fast(self, steps: int, row: Arrays, first: _Report) -> list[_Report]:
        if self._hooks or not (self.fast_steps and isinstance(self._chunks, ChunkBuffer)):
            return []
        if not (taken := self.fast_steps(steps, row, dict(first.info), self._inputs, self._memory)):
            return []
        rows, info = taken
        self._chunks.extend(rows)
        infos = (dict(zip(info, values, strict=True)) for values in zip(*info.values(), strict=True))
        return list(map(_Report, rows["reward"], rows["terminated"] | rows["truncated"], infos))

    def _read_from_device(self, chunk: TensorDict, reports: list[_Report]) -> list[_Report]:
        """Do what the steps have put off: check the masks, and bring the reports to the host."""
        if self._masked:
            parts = chunk["action_mask"].split(self._masked.action_choices, -1)
            if not torch.stack([part.any(-1).all() for part in parts]).all():
                for mask in chunk["action_mask"].cpu().unbind(1):
                    require_an_option(mask.numpy(), self._masked)
        info = stacked_info([report.info for report in reports])
        self.info_means = info_means(info)
        reward = torch.stack([report.reward for report in reports]).numpy(force=True)
        ended = torch.stack([report.ended for report in reports]).numpy(force=True)
        read = {key: values.numpy(force=True) for key, values in info.items() if key in OUTCOMES}
        return [
            _Report(reward[t], ended[t], {key: read[key][t] for key in read}) for t in range(len(reports))
        ]

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"envs": self.envs.state_dict(), **self._chunks.state_dict()}
        for name, part in {"inputs": self._inputs, "memory": self._memory, "running": self.running}.items():
            state[name] = {key: values.cpu() for key, values in _tensors(part).items()}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the episodes in progress. False means that the envs could not, and need a `restart`."""
        if not self.envs.load_state_dict(state["envs"]):
            return False

        def restored(part: Tensors) -> dict[str, Any]:
            return {
                key: self._copy(values if self.device else values.numpy(), None)
                for key, values in part.items()
            }

        self._inputs = restored(state["inputs"])
        self._memory = restored(state["memory"])
        self.running = {key: values.numpy().copy() for key, values in state["running"].items()}
        self._chunks.load_state_dict(state)
        if self._masked and self._masked.action_mask == "observation":
            self._fetch_mask()
        return True


def compact(observation: Array) -> Array:
    return observation if observation.dtype == np.uint8 else observation.astype(np.float32)


def _tensors(columns: Mapping[str, Any]) -> Tensors:
    return {key: torch.as_tensor(values) for key, values in columns.items()}
