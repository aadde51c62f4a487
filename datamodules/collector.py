"""The acting loop. `B` envs, `T` steps in a chunk, and `M` options over all choices of an action."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from rollforge.common.errors import RollforgeError
from rollforge.datamodules.protocols import Arrays, EnvStepHook, Policy, StepContext, shown_to_hooks
from rollforge.envs.base import Array, EnvSpec, VectorEnv
from rollforge.envs.info import Numbers, means_per_step


def fetch_masks(envs: VectorEnv, spec: EnvSpec, reached: Array, observation: Array) -> tuple[Array, Array]:
    """Return the masks, [B, M], where the latest step led, and where the envs act next."""
    assert spec.action_mask is not None
    if spec.action_mask == "observation":
        there, next_ = spec.mask_in(reached), spec.mask_in(observation)
    else:
        there, next_ = envs.action_masks(spec.action_mask).swapaxes(0, 1)
    if envs.resting is not None:  # they ignore their actions, and a final state may allow none
        next_ = next_ | envs.resting[:, None]
    return there, next_


def require_an_option(mask: Array, spec: EnvSpec) -> None:
    starts = np.cumsum([0, *spec.action_choices[:-1]])
    for env in np.flatnonzero(~np.logical_or.reduceat(mask, starts, axis=1).all(1)):
        raise RollforgeError(
            f"the action mask of env {env} allows no action, but its episode has not ended: "
            "end the episode there, or allow an action that does nothing"
        )


Episode = dict[str, float]
"""A finished episode: its `env`, true `return` and `length`, and the env's `Step.info`."""

LearnedReward = Callable[[dict[str, torch.Tensor]], torch.Tensor]


class Collector:
    """Steps envs with a policy. Episodes run on from one call to the next."""

    def __init__(
        self,
        envs: VectorEnv,
        seed: int,
        hooks: Sequence[EnvStepHook] = (),
        training: bool = True,
        learned_reward: LearnedReward | None = None,
        spec: EnvSpec | None = None,
    ) -> None:
        """With `spec`, as the policy reads it, steps have its `action_mask` and `next_action_mask`."""
        self._masked = spec if spec and spec.action_mask else None
        self.envs, self._hooks, self._training, self._learned_reward = envs, hooks, training, learned_reward
        self.numbers: Numbers = {}
        """Those in the `info` of the latest step."""
        self.info_means: dict[str, tuple[float, int]] = {}
        """Their means over the latest chunk, each with the number of steps that reported it."""
        self.infos: list[Array] = []
        """The `Step.infos` of the latest chunk, if the envs keep them."""
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Begin a new episode in every env."""
        count = self.envs.num_envs
        self._inputs: Arrays = {
            "observation": compact(self.envs.reset(seed)),
            "is_first": np.ones(count, dtype=bool),
        }
        if self._masked:
            seen = self._inputs["observation"]
            self._inputs["action_mask"] = fetch_masks(self.envs, self._masked, seen, seen)[1]
        self._memory: Arrays = {}
        self.running: Arrays = {"return": np.zeros(count), "length": np.zeros(count)}
        """The episodes in progress, so far."""
        if self._learned_reward:
            self.running["learned_return"] = np.zeros(count)

    def step(self, policy: Policy, explore: bool) -> tuple[Arrays, list[Episode]]:
        """Return one transition per env, and the episodes that ended with it."""
        if self._masked:
            require_an_option(self._inputs["action_mask"], self._masked)
        row = self._inputs | policy.act(self._inputs, self._memory, explore)
        step = self.envs.step(row.pop("env_action"))
        row["reward"] = step.reward.astype(np.float32)
        row["next_observation"] = compact(step.next_observation)
        row["terminated"], row["truncated"] = step.terminated, step.truncated

        ended = step.terminated | step.truncated
        self.running["return"] += step.reward
        self.running["length"] += 1
        if self._learned_reward:
            self.running["learned_return"] += self._learned_reward(_tensors(row)).cpu().numpy()
        if step.idle is not None:
            for values in self.running.values():
                values[step.idle] = 0.0
        episodes = [self._finish(env, step.info) for env in ended.nonzero()[0].tolist()]
        self._inputs = {"observation": compact(step.observation), "is_first": ended}
        if step.idle is not None:
            self._inputs["is_first"] = ended | step.idle
        if self._masked:
            masks = fetch_masks(self.envs, self._masked, step.next_observation, step.observation)
            row["next_action_mask"], self._inputs["action_mask"] = masks
        self.numbers = step.numbers
        if step.infos is not None and self._training:
            self.infos.append(step.infos)
        if self._hooks:
            context = StepContext(shown_to_hooks(step), row, self._inputs, self._memory, self._training)
            for hook in self._hooks:
                hook.on_env_step(context)
        return row, episodes

    def _finish(self, env: int, info: Arrays) -> Episode:
        episode = {"env": float(env)}
        episode |= {name: float(values[env]) for name, values in info.items() if not np.isnan(values[env])}
        for name, values in self.running.items():
            episode[name], values[env] = float(values[env]), 0.0
        return episode

    def collect(self, policy: Policy, steps: int) -> tuple[TensorDict, list[Episode]]:
        """Return a chunk of exploring transitions, [B, T], and the episodes that ended in it."""
        storage: Arrays = {}
        episodes: list[Episode] = []
        numbers: list[Numbers] = []
        self.infos = []
        for t in range(steps):
            row, ended = self.step(policy, explore=True)
            for key, values in row.items():
                if key not in storage:
                    storage[key] = np.zeros((len(values), steps, *values.shape[1:]), values.dtype)
                storage[key][:, t] = values
            episodes += ended
            numbers.append(self.numbers)
        self.info_means = means_per_step(numbers)
        return TensorDict(_tensors(storage), batch_size=[self.envs.num_envs, steps]), episodes

    def state_dict(self) -> dict[str, Any]:
        return {
            "envs": self.envs.state_dict(),
            "inputs": _tensors(self._inputs),
            "memory": _tensors(self._memory),
            "running": _tensors(self.running),
        }

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the episodes in progress. False means that the envs could not, and need a `restart`."""
        if not self.envs.load_state_dict(state["envs"]):
            return False
        self._inputs, self._memory, self.running = (
            {key: tensor.numpy().copy() for key, tensor in state[part].items()}
            for part in ("inputs", "memory", "running")
        )
        return True


def compact(observation: Array) -> Array:
    return observation if observation.dtype == np.uint8 else observation.astype(np.float32)


def _tensors(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(values) for key, values in arrays.items()}


def require_finite(chunk: TensorDict, fields: Sequence[str], steps_before: int) -> None:
    """Stop at a chunk's earliest NaN or infinity. `steps_before` counts the earlier steps of one env."""
    faults: list[tuple[int, int, int]] = []
    for order, field in enumerate(fields):
        if not chunk[field].is_floating_point() or (
            not chunk[field].is_cpu and chunk[field].isfinite().all()
        ):
            continue
        finite: Array = np.isfinite(chunk[field].cpu().numpy())
        if not finite.all():
            t, env = np.argwhere(~finite.reshape(*chunk.batch_size, -1).all(-1).T)[0]
            faults.append((t, order, env))
    if faults:
        t, order, env = min(faults)
        raise RollforgeError(
            f"the {fields[order]} of env {env} is NaN or infinite at its step {steps_before + t + 1}. "
            "Training stopped before learning from it; the last checkpoint is intact"
        )
