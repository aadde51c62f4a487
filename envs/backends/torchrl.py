"""A TorchRL `EnvBase`, whose tensors stay on its device. `B` is the number of envs."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import Tensor
from torch.nn.parameter import is_lazy
from torchrl import data as specs
from torchrl.data import Composite
from torchrl.envs import ParallelEnv, SerialEnv, StepCounter, TransformedEnv, VecNorm, VecNormV2

from rollforge.envs.backends.batch_adapter import BatchedEnvAdapter
from rollforge.envs.backends.global_rng import OwnStreams
from rollforge.envs.backends.state import from_plain, saves_itself, to_plain
from rollforge.envs.backends.tensors import TensorEnv, TensorStep
from rollforge.envs.base import EnvError
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import Space, describe_spaces
from rollforge.envs.wrappers import Statistics


def _array(tensor: Tensor) -> Any:
    return tensor.numpy(force=True)


def _one_hot_sizes(spec: Any) -> list[int]:
    return [int(each) for each in spec.nvec] if isinstance(spec, specs.MultiOneHot) else [int(spec.shape[-1])]


def space_of(spec: Any, name: str, is_action: bool = False) -> Space:
    """A one-hot observation stays a vector, and a one-hot action becomes an index."""
    if isinstance(spec, specs.Composite):
        return spaces.Dict({key: space_of(part, key, is_action) for key, part in spec.items()})
    shape = tuple(spec.shape)
    if min(shape, default=1) < 1:
        raise EnvError(
            f"{name} has the shape {list(shape)}, but every observation and action needs a fixed one"
        )
    if isinstance(spec, specs.OneHot) and is_action:
        sizes = np.tile(_one_hot_sizes(spec), (*shape[:-1], 1))
        return spaces.Discrete(sizes.item()) if sizes.size == 1 else spaces.MultiDiscrete(sizes)
    if isinstance(spec, specs.OneHot | specs.Binary) or spec.dtype == torch.bool:
        return spaces.MultiBinary(shape or 1)
    if isinstance(spec, specs.MultiCategorical):
        return spaces.MultiDiscrete(np.broadcast_to(_array(spec.nvec), shape))
    if isinstance(spec, specs.Categorical):
        return spaces.MultiDiscrete(np.full(shape, spec.n)) if np.prod(shape) > 1 else spaces.Discrete(spec.n)
    if isinstance(spec, specs.Bounded) and (is_action or spec.dtype == torch.uint8):
        low, high = (np.broadcast_to(_array(each), shape).copy() for each in (spec.low, spec.high))
        return spaces.Box(low, high, shape, low.dtype)
    if isinstance(spec, specs.Bounded):
        low, high = (np.broadcast_to(_array(each.float()), shape).copy() for each in (spec.low, spec.high))
        return spaces.Box(low, high, shape)
    if isinstance(spec, specs.Unbounded) and spec.dtype == torch.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    if isinstance(spec, specs.Unbounded):
        return spaces.Box(-np.inf, np.inf, shape)
    raise EnvError(
        f"{name} has a {type(spec).__name__} spec, which is not supported: drop it with a transform"
    )


def encoded(spec: Any, values: Tensor) -> Tensor:
    """Turn a batch of actions in `space_of` a spec into the spec's own shape and type."""
    if isinstance(spec, specs.OneHot):
        sizes = _one_hot_sizes(spec)
        indices = values.reshape(-1, len(sizes)).split(1, 1)
        parts = [x == torch.arange(n, device=values.device) for x, n in zip(indices, sizes, strict=True)]
        values = torch.cat(parts, 1)
    return values.reshape(-1, *spec.shape).to(spec.dtype)


_NOT_OBSERVED = ("info", "success", "is_success", "step_count", "episode_reward", "is_init")
"""Entries of an observation spec that describe the episode, and not the state."""
_OUTCOME = ("reward", "done", "terminated")
_NOT_LOGGED = (*_OUTCOME, "truncated", "is_init")


def _base(env: Any) -> Any:
    return _base(env.base_env) if isinstance(env, TransformedEnv) else env


def _transforms(env: Any) -> list[Any]:
    return [env.transform, *_transforms(env.base_env)] if isinstance(env, TransformedEnv) else []


def _generators(env: Any) -> dict[str, torch.Generator]:
    return {name: value for name, value in vars(env).items() if isinstance(value, torch.Generator)}


def _statistics_in(state: Mapping[str, Any]) -> Iterator[Tensor]:
    for key, value in state.items():
        if isinstance(value, Mapping):
            yield from _statistics_in(value)
        elif (
            isinstance(value, Tensor)
            and not is_lazy(value)
            and re.search(r"(\b|_)(loc|scale|mean|std|var)$", key)
        ):
            yield value.detach().float().flatten()


def _sole_key(spec: Any) -> str | None:
    keys = list(spec.keys())
    return keys[0] if len(keys) == 1 and not isinstance(spec[keys[0]], Composite) else None


class TorchRLEnvs(BatchedEnvAdapter, TensorEnv):
    def _adopt(self) -> None:
        self._members = [self.env]
        """The envs as the entry point made them."""
        if self.env.batch_size:
            self._require_size(
                self.env.batch_size[0] if len(self.env.batch_size) == 1 else self.env.batch_size
            )
        elif self.env.batch_locked:
            self._side_by_side()
        if self._time_limit:
            self.env = TransformedEnv(self.env, StepCounter(self._time_limit), auto_unwrap=False)
        env, serial = self.env, _base(self.env) is not _base(self._members[0])
        rewards = {key: list(spec.shape) for key, spec in env.full_reward_spec_unbatched.items(True, True)}
        if list(rewards) != ["reward"] or math.prod(rewards["reward"]) != 1:
            raise EnvError(
                f"{self._name} has a reward_spec of the shapes {rewards}, but an env must have one agent, "
                "and one number as its reward"
            )
        self.device = torch.device(env.device or "cpu")
        self.backend = f"TorchRL{', one env at a time,' * serial} on {self.device}"
        states = self._streams.states  # an env's `_set_seed` commonly seeds torch's global generators
        self._streams = OwnStreams([*dict.fromkeys([*states, "cpu", str(self.device)])])
        self._streams.restore(states)
        self._read_specs()

    def _side_by_side(self) -> None:
        def make() -> Any:
            self._members = [*self._members, self._make(1)][-self.num_envs :]
            return self._members[-1]

        self.close()
        with self._streams:
            self.env = SerialEnv(self.num_envs, make)
            self.env.start()

    def _read_specs(self) -> None:
        entries = self.env.observation_spec_unbatched.items()
        observed = Composite({key: spec for key, spec in entries if key not in _NOT_OBSERVED})
        self._actions = self.env.full_action_spec_unbatched
        self._observed_key, self._action_key = _sole_key(observed), _sole_key(self._actions)
        observations: Any = space_of(observed, "observation")
        actions: Any = space_of(self._actions, "action", is_action=True)
        self.spaces = (
            observations[self._observed_key] if self._observed_key else observations,
            actions[self._action_key] if self._action_key else actions,
        )
        self._unlogged = {*observed.keys(), *_NOT_LOGGED}
        limits = [each.max_steps for each in self._modules() if isinstance(each, StepCounter)]
        limit = min(filter(None, [self._time_limit, *limits]), default=None)
        self.spec = describe_spaces(*self.spaces, limit)
        self._codec = Codec(*self.spaces, library=torch, device=self.device)

    def _modules(self) -> Iterator[Any]:
        return (module for each in _transforms(self._members[0]) for module in each.modules())

    def running_normalizer_name(self) -> str:
        keepers = (each for each in self._modules() if isinstance(each, VecNorm | VecNormV2))
        return next((type(each).__name__ for each in keepers if not each.frozen), "")

    def fixed_statistics(self) -> Statistics:
        env = self._members[0]
        found: dict[str, list[Tensor]] = {}
        for each in self._modules():
            own = dict([*each.named_buffers(recurse=False), *each.named_parameters(recurse=False)])
            found.setdefault(type(each).__name__, []).extend(_statistics_in(own))
        if isinstance(_base(env), SerialEnv | ParallelEnv) and not _base(env).is_closed:
            found["A transform"] = list(_statistics_in(_base(env).state_dict()))
        return {name: torch.cat(parts).numpy(force=True) for name, parts in found.items() if parts}

    def offered_masks(self) -> dict[Any, Any]:
        beside = any(key in self._now.keys(True) for key in ("action_mask", ("info", "action_mask")))
        observed = any(group.is_named("action_mask") for group in self.spec.groups)
        if not observed and (beside or hasattr(type(_base(self._members[0])), "action_masks")):
            raise EnvError(
                f"{self._name} has an action mask that is not part of its observations. "
                "A TorchRL env must have it in its observation_spec, as action_mask"
            )
        return {}

    def _observe(self, data: TensorDict) -> Tensor:
        seen: Tensor = self._codec.encode_observations(
            data[self._observed_key] if self._observed_key else data, self.num_envs
        )
        return seen

    @torch.no_grad()
    def reset_tensors(self, seed: int) -> Tensor:
        with self._resetting(seed):
            self.env.set_seed(seed % 2**32)
            blank = TensorDict(batch_size=[self.num_envs], device=self.env.device)
            self._now = self.env.reset(None if self.env.batch_size else blank)
            return self._observe(self._now)

    @torch.no_grad()
    def step_tensors(self, action: Tensor) -> TensorStep:
        shaped = self._codec.decode_actions(action)
        actions = TensorDict({self._action_key: shaped} if self._action_key else shaped, [self.num_envs])
        for key, spec in self._actions.items(True, True):
            self._now.set(key, encoded(spec, actions[key]))
        with self._stepping():
            result, self._now = self.env.step_and_maybe_reset(self._now)
            after = result["next"]
            reward, done, terminated = (after[key].reshape(self.num_envs) for key in _OUTCOME)
            numbers = self._numbers(after)
            reached, observation = self._observe(after), self._observe(self._now)
        return TensorStep(reached, reward, terminated, done & ~terminated, observation, numbers)

    def _numbers(self, data: TensorDict) -> dict[str, Tensor]:
        rest = data.exclude(*self._unlogged).flatten_keys(".")
        return {
            key.removeprefix("info."): values.reshape(-1).float()
            for key, values in rest.items()
            if isinstance(values, Tensor) and values.numel() == self.num_envs
        }

    @property
    def _is_restorable(self) -> bool:
        """An env that is not locked to a batch size has all of its state in the tensordict."""
        return all(saves_itself(_base(each)) or not each.batch_locked for each in self._members)

    def _saved(self) -> dict[str, Any] | None:
        if not self._is_restorable:
            return None
        members = [
            {
                "own": _base(each).state_dict() if saves_itself(_base(each)) else None,
                "transforms": [transform.state_dict() for transform in _transforms(each)],
                "generators": {name: x.get_state() for name, x in _generators(_base(each)).items()},
            }
            for each in self._members
        ]
        now = {key: values.cpu() for key, values in self._now.items(True, True) if isinstance(values, Tensor)}
        return {"now": to_plain(now), "members": to_plain(members)}

    def _restore(self, state: dict[str, Any]) -> bool:
        members = from_plain(state["members"])
        if not self._is_restorable or len(members) != len(self._members):
            return False
        for each, saved in zip(self._members, members, strict=True):
            if saved["own"] is not None:
                _base(each).load_state_dict(saved["own"])
            for transform, own in zip(_transforms(each), saved["transforms"], strict=False):
                transform.load_state_dict(own)
            for name, generator in _generators(_base(each)).items():
                generator.set_state(saved["generators"][name])
        for key, values in from_plain(state["now"]).items():
            self._now.set(key, values.to(self.device))
        return True

    def close(self) -> None:
        with self._calling("when it was closed"):
            if not self.env.is_closed or not isinstance(_base(self.env), SerialEnv | ParallelEnv):
                self.env.close()
