"""An algorithm as a policy. One step on tensors serves collecting, evaluating and the export. `B` envs."""

import contextlib
import math
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rollforge.common.devices import CPU, drawn_on, upload
from rollforge.common.errors import RollforgeError
from rollforge.common.sources import is_users_module
from rollforge.datamodules.collector import LearnedReward
from rollforge.datamodules.protocols import Tensors
from rollforge.envs.base import Array
from rollforge.envs.spaces.inference import Ability
from rollforge.modules.compile.step import Compiled
from rollforge.modules.core.resumable import Resumable
from rollforge.modules.networks.distributions import ActionScaler

Shapes = dict[str, tuple[int, ...]]


def _pop_section(tensors: Tensors, prefix: str) -> Tensors:
    return {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}


def _array(values: Any) -> Array:
    return values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)


class Acting(Resumable):
    """A policy writes `policy_step` and `state_shapes`, or without a state only `explore` and `greedy`."""

    abilities: ClassVar[frozenset[Ability]] = frozenset()
    """The features of spaces that it supports. With `masks`, the methods that act also get `action_mask`."""
    unread_groups: Collection[str] = ()
    """Observation groups that the policy does not read, and that an export therefore does not take."""
    to_env: ActionScaler

    def __init__(self) -> None:
        super().__init__()
        self.explorer = Compiled("policy", self.flat_step, self.acting_state, enabled=False)
        self.greedy_step = Compiled("greedy policy", self.flat_step, self.acting_state, enabled=False)

    def policy_step(self, inputs: Tensors, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        """Choose one action per env. `Compiled` says what this may do. Every tensor is [B, ...].

        Args:
            inputs: `observation`, any `action_mask`, and whatever `on_env_step` callbacks add.
            state: What the previous step returned, or 0 at an episode's start. A chunk stores it too.
            noise: The result of `step_noise`. If it is empty, the step must be deterministic.

        Returns:
            The raw `action` with whatever else a chunk should store, and the next state.
        """
        mask = {"action_mask": inputs["action_mask"]} if self.spec.action_mask else {}
        if noise:
            return self.explore(observation=inputs["observation"], **noise, **mask), state
        return {"action": self.greedy(inputs["observation"], **mask)}, state

    def state_shapes(self, explore: bool) -> Shapes:
        """Return the shape of each part of one env's state."""
        return {}

    def step_noise(self, envs: int, memory: dict[str, Any], explore: bool) -> Tensors:
        """Draw the random numbers of one `policy_step`. Unless it explores, no generator may advance."""
        return {"noise": self.exploration_noise(envs)} if explore else {}

    def explore(self, *args: Any, **tensors: Any) -> Tensors:
        """From `observation` and `noise`, return raw actions as `action`, and whatever else to store."""
        raise NotImplementedError

    def exploration_noise(self, envs: int) -> Tensor:
        """Return the random numbers for one call of `explore`."""
        return self.randn(envs, self.spec.action_size)

    def greedy(self, observation: Tensor) -> Tensor:
        """Return the deterministic policy's raw actions, which `to_env` scales."""
        raise RollforgeError(f"{type(self).__name__} has no method greedy, which evaluation and export need")

    def act(self, inputs: dict[str, Any], memory: dict[str, Any], explore: bool) -> dict[str, Any]:
        """Take a `policy_step`, from arrays to arrays or from tensors to tensors. See `protocols.Policy`."""
        device = self.device
        envs = len(inputs["observation"])
        shapes = self.state_shapes(explore)
        given = dict(inputs)
        for name, shape in shapes.items():
            kept = memory[name] if name in memory else torch.zeros(envs, *shape, device=device)
            given[f"state.{name}"] = kept
        for name, values in self.step_noise(envs, memory, explore).items():
            given[f"noise.{name}"] = values
        step = self.explorer if explore else self.greedy_step
        on_host = not isinstance(inputs["observation"], Tensor)
        row: dict[str, Any] | None = None
        if on_host and step.enabled and device == CPU:
            row = step.on_arrays({name: _array(values) for name, values in given.items()})
        if row is None:
            row = step(**{name: upload(values, device) for name, values in given.items()})
            row = {name: values.numpy(force=True) for name, values in row.items()} if on_host else row
        for name in shapes:
            memory[name] = row.pop(f"state.{name}")
        row["env_action"] = self.to_env(row["action"])
        return row

    @property
    def takes_tensors(self) -> bool:
        """A subclass's own `act` is written for arrays."""
        return type(self).act is Acting.act

    @property
    def records_rollouts(self) -> bool:
        """Whether a chunk's noise may be drawn ahead, and its steps be taken without calling `act`."""
        draws = (self.step_noise, self.exploration_noise)
        is_plain = self.takes_tensors and not any(is_users_module(each.__module__) for each in draws)
        return is_plain and self.explorer.enabled and self.device == CPU

    @torch.no_grad()
    def flat_step(self, **inputs: Tensor) -> Tensors:
        """`Compiled` takes and returns flat dicts, so the names of state and noise have prefixes."""
        noise = _pop_section(inputs, "noise.")
        state = {
            name: values.masked_fill(inputs["is_first"].view(-1, *[1] * (values.ndim - 1)), 0)
            for name, values in _pop_section(inputs, "state.").items()
        }
        outputs, next_state = self.policy_step(inputs, state, noise)
        return state | outputs | {f"state.{name}": values for name, values in next_state.items()}

    def acting_state(self) -> list[Tensor]:
        return [*self.parameters(), *self.buffers()]

    @contextlib.contextmanager
    def sampling(self, generator: torch.Generator) -> Iterator[None]:
        """Explore apart from training: with other random numbers, no warm-up and nothing compiled anew."""
        own = self.generator
        was_compiled = self.explorer.enabled
        self.generator = generator
        self.explorer.enabled = False
        self.data.is_training = False
        try:
            yield
        finally:
            self.generator = own
            self.explorer.enabled = was_compiled
            self.data.is_training = True

    def make_deterministic(self) -> None:
        """Take out any randomness that evaluation has on purpose, for a policy that is put to use."""

    def exported_inputs(self) -> Shapes:
        """Return what `exported_step` takes beside the observation, with the shape of one row of each."""
        size = sum(map(math.prod, self.state_shapes(explore=False).values()))
        return {"state": (size,)} if size else {}

    def exported_step(self, observation: Tensor, *args: Any, **inputs: Any) -> Tensors:
        """Return the deterministic raw `action`. This call is what is exported.

        A policy with a state takes all of its parts as one vector, `state`, and returns `next_state`.
        """
        shapes = self.state_shapes(explore=False)
        parts = inputs.pop("state").split([*map(math.prod, shapes.values())], dim=1) if shapes else ()
        state = {name: x.reshape(-1, *shape) for (name, shape), x in zip(shapes.items(), parts, strict=True)}
        outputs, state = self.policy_step({"observation": observation, **inputs}, state, {})
        exported = {"action": outputs["action"]}
        if shapes:
            rows = [state[name].reshape(-1, math.prod(shape)) for name, shape in shapes.items()]
            exported["next_state"] = torch.cat(rows, dim=1)
        return exported

    def evaluate(self, episodes: int, learned_reward: LearnedReward | None = None) -> dict[str, float]:
        """Return the `eval_*` scores of the policy."""
        return self.data.evaluate(self, episodes, learned_reward)

    def randn(self, *shape: int) -> Tensor:
        """Draw standard normal numbers on the algorithm's device."""
        return torch.randn(shape, **drawn_on(self.device, self.generator))

    def draw(self) -> dict[str, Any]:
        """Return the keywords for one draw on the algorithm's device: `torch.rand(n, **self.draw())`."""
        return drawn_on(self.device, self.generator)
