"""A Gymnasium `VectorEnv`, in any autoreset mode. `B` is the number of envs."""

import functools
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from rollforge.envs.backends.batch_adapter import BatchedEnvAdapter
from rollforge.envs.backends.state import (
    Layers,
    from_plain,
    random_state,
    saves_itself,
    set_random_state,
    to_plain,
)
from rollforge.envs.base import Array, EnvError, MaskSource, Step
from rollforge.envs.errors import FieldError, shown
from rollforge.envs.info import SUCCESS_KEYS, batch_numbers
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import describe_spaces
from rollforge.envs.spaces.masks import BESIDE_OBSERVATION, MaskReader, require_no_late_mask
from rollforge.envs.wrappers import Statistics, fixed_statistics, layers_of, running_normalizer_name

_MODES = {
    AutoresetMode.NEXT_STEP: "resets in the step after an episode's end",
    AutoresetMode.SAME_STEP: "resets in the step that ends an episode",
    AutoresetMode.DISABLED: "is reset by a mask",
}
_ALL_IN_ATTRIBUTES = "gymnasium.envs.classic_control"
"""Envs whose whole state is known to be their plain attributes."""


def _mapped(function: Any, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(function, each) for key, each in value.items()}
    return tuple(_mapped(function, each) for each in value) if isinstance(value, tuple) else function(value)


class GymnasiumVectorEnvs(BatchedEnvAdapter):
    def _adopt(self) -> None:
        env = self.env
        self._require_size(env.num_envs)
        if self._time_limit:
            raise EnvError(
                f"{self._name} takes no max_episode_steps: a vector env must keep its own time limit"
            )
        declared = env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self._mode_is_guessed = not declared
        self.backend = f"a Gymnasium VectorEnv that {'presumably ' * (not declared)}{_MODES[self._mode]}"
        self.needs_autoreset = (
            np.zeros(self.num_envs, bool) if self._mode == AutoresetMode.NEXT_STEP else None
        )
        self.frame_rate = env.metadata.get("render_fps") or self.frame_rate
        self._members = env.unwrapped.envs if isinstance(env.unwrapped, gym.vector.SyncVectorEnv) else []
        self.spaces = env.single_observation_space, env.single_action_space
        member = self._members[0].spec if self._members else None
        self.spec = describe_spaces(*self.spaces, member.max_episode_steps if member else None)
        self._codec = Codec(*self.spaces)
        self._reader = MaskReader(self.spaces[1])
        self._source: MaskSource | None = None
        self._tensor: Any = None
        """One that it has returned, if it works on tensors."""

        stacks = [[*layers_of(env), *layers_of(each)] for each in self._members] or [list(layers_of(env))]
        self._inner = [stack[-1] for stack in stacks]
        known = all(
            any(map(saves_itself, stack)) or type(stack[-1]).__module__.startswith(_ALL_IN_ATTRIBUTES)
            for stack in stacks
        )
        layers = [*layers_of(env), *(layer for each in self._members for layer in layers_of(each))]
        spoken_for = {id(x[-1]) for x in stacks if any(map(saves_itself, x)) and not saves_itself(x[-1])}
        self._layers = Layers(each for each in layers if id(each) not in spoken_for) if known else None

    def running_normalizer_name(self) -> str:
        return next(filter(None, map(running_normalizer_name, [self.env, *self._members])), "")

    def fixed_statistics(self) -> Statistics:
        return fixed_statistics(self.env) | (fixed_statistics(self._members[0]) if self._members else {})

    def _to_host(self, value: Any) -> Any:
        if not hasattr(value, "detach"):
            return value
        self._tensor = value
        return value.numpy(force=True)

    def _to_env(self, values: Array) -> Any:
        import torch

        return torch.from_numpy(values).to(self._tensor.device)

    def _reset(self, **arguments: Any) -> tuple[Array, Mapping[str, Any]]:
        observation, info = _mapped(self._to_host, tuple(self.env.reset(**arguments)))
        return self._codec.encode_observations(observation, self.num_envs), self._checked(info)

    def reset(self, seed: int) -> Array:
        with self._resetting(seed):
            observation, self._info = self._reset(seed=seed)
        self._masks: Array | None = None
        self.needs_autoreset = None if self.needs_autoreset is None else np.zeros(self.num_envs, bool)
        return observation

    @staticmethod
    def _checked(info: Any) -> Mapping[str, Any]:
        if not (info is None or isinstance(info, Mapping)):
            raise FieldError(f"gave {shown(info)} as its info, which must be a dict")
        return info or {}

    def _column(self, value: Any, field: str, dtype: type) -> Array:
        values = np.asarray(value)
        if values.dtype.kind not in "biuf" or values.size != self.num_envs:
            raise FieldError(f"gave {shown(value)} as its {field}, which must be one number for each env")
        return values.astype(dtype).reshape(-1)

    def step(self, action: Array) -> Step:
        if self.expects_no_mask:
            require_no_late_mask(self._info)
        shaped = self._codec.decode_actions(action)
        with self._stepping():
            result = self.env.step(shaped if self._tensor is None else _mapped(self._to_env, shaped))
            if len(result) != 5:
                raise FieldError(f"returns {len(result)} values from step(), where Gymnasium has five")
            seen, reward, terminated, truncated, info = _mapped(self._to_host, tuple(result))
            observation, self._info = (
                self._codec.encode_observations(seen, self.num_envs),
                self._checked(info),
            )
            step = Step(
                observation,
                self._column(reward, "reward", float),
                self._column(terminated, "terminated", bool),
                self._column(truncated, "truncated", bool),
                observation,
                self._numbers(self._info),
            )
            if self._source:
                self._masks = np.stack([self._mask(self._source, self._info)] * 2, 1)
            ended = step.terminated | step.truncated
            if self.needs_autoreset is not None:
                step = self._with_idle(step, self.needs_autoreset)
            elif ended.any():
                step = (self._with_finals if self._mode == AutoresetMode.SAME_STEP else self._with_starts)(
                    step, ended
                )
        return step

    def _numbers(self, info: Mapping[str, Any]) -> dict[str, Array]:
        numbers = batch_numbers({k: v for k, v in info.items() if "final_" not in str(k)[:7]}, self.num_envs)
        for key in SUCCESS_KEYS:
            if key not in numbers and any(each is not None for each in np.ravel(info.get(key, []))):
                raise FieldError(f"gave {shown(info[key])} as its info[{key!r}], which must be numbers")
        return numbers

    def _with_idle(self, step: Step, idle: Array) -> Step:
        """The envs whose episodes had ended have only been reset."""
        if self._mode_is_guessed and ("final_obs" in self._info or step.reward[idle].any()):
            raise FieldError(
                "does not seem to reset in the step after an episode's end, as Gymnasium assumes: "
                "set its metadata['autoreset_mode']"
            )
        step.reward[idle], step.terminated[idle], step.truncated[idle] = 0.0, False, False
        for values in step.info.values():
            values[idle] = np.nan
        self.needs_autoreset = step.terminated | step.truncated
        return step._replace(idle=idle)

    def _with_finals(self, step: Step, ended: Array) -> Step:
        """The step's observations and info already belong to the next episodes."""
        finals, reached = self._info.get("final_obs"), step.observation.copy()
        if finals is None:
            raise FieldError("ended an episode without info['final_obs'], which its autoreset mode needs")
        if isinstance(finals, list) or getattr(finals, "dtype", None) == np.dtype(object):
            reached[ended] = [self._codec.encode_observation(finals[i]) for i in np.flatnonzero(ended)]
        else:
            reached[ended] = self._codec.encode_observations(finals, self.num_envs)[ended]
        numbers, final_info = step.info, self._checked(self._info.get("final_info"))
        if "final_info" in self._info:
            last = self._numbers(final_info)
            numbers = {
                key: np.where(ended, last.get(key, np.nan), numbers.get(key, np.nan))
                for key in {**numbers, **last}
            }
        if self._masks is not None:  # a method can no longer be asked about the final states
            self._masks[ended, 0] = self._mask("info", final_info if self._source == "info" else {})[ended]
        return step._replace(next_observation=reached, info=numbers)

    def _with_starts(self, step: Step, ended: Array) -> Step:
        mask = ended.copy() if self._tensor is None else self._to_env(ended.copy())
        starts, info = self._reset(options={"reset_mask": mask})
        if not np.array_equal(starts[~ended], step.observation[~ended], equal_nan=True):
            raise FieldError(
                "changed the observations of envs whose episodes go on, when others were reset: "
                "its reset must touch only the envs of options['reset_mask'], and return the rest unchanged"
            )
        if self._source and self._masks is not None:
            self._masks[ended, 1] = self._mask(self._source, info)[ended]
        return step._replace(observation=np.where(ended[:, None], starts, step.observation))

    def _given_masks(self, source: MaskSource, info: Mapping[str, Any]) -> Any:
        if source == "info":
            return info.get("action_mask")
        methods = (getattr(layer, "action_masks", None) for layer in layers_of(self.env))
        if method := next(filter(callable, methods), None):
            return _mapped(self._to_host, method())
        return list(self.env.unwrapped.call("action_masks")) if self._members_have_masks else None

    @functools.cached_property
    def _members_have_masks(self) -> bool:
        inner = self.env.unwrapped
        if not isinstance(inner, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            return False
        return all(inner.call("has_wrapper_attr", "action_masks"))

    def _mask(self, source: MaskSource, info: Mapping[str, Any]) -> Array:
        """An env that gives no mask allows all."""
        given, size = self._given_masks(source, info), sum(self.spec.action_choices)
        given = np.ones((self.num_envs, size), bool) if given is None else given
        masks = self._reader.batch(given, self.num_envs)
        if masks.shape[1] != size:
            raise FieldError(f"gave an action mask of {masks.shape[1]} entries, for {size} options")
        reported = info.get("_action_mask", True) if source == "info" else True
        return np.asarray(masks | ~np.reshape(reported, (-1, 1)))

    def offered_masks(self) -> dict[MaskSource, Array]:
        with self._calling("when it was asked for its action mask"):
            given = {source: self._given_masks(source, self._info) for source in BESIDE_OBSERVATION}
            return {name: self._reader.batch(x, self.num_envs) for name, x in given.items() if x is not None}

    def action_masks(self, source: MaskSource) -> Array:
        if self._masks is None or source != self._source:
            with self._calling("when it was asked for its action mask"):
                self._source, self._masks = source, np.stack([self._mask(source, self._info)] * 2, 1)
        return self._masks

    def _saved(self) -> dict[str, Any] | None:
        if not self._layers:
            return None
        generators = [random_state(each.np_random) for each in self._inner]
        return {"layers": self._layers.state_dict(), "now": to_plain([generators, self.needs_autoreset])}

    def _restore(self, state: dict[str, Any]) -> bool:
        generators, needs_autoreset = from_plain(state["now"])
        if not (self._layers and self._layers.fit(state["layers"])) or (needs_autoreset is None) != (
            self.needs_autoreset is None
        ):
            return False
        self._layers.load_state_dict(state["layers"])
        for each, generator in zip(self._inner, generators, strict=True):
            set_random_state(each.np_random, generator)
        self.needs_autoreset = needs_autoreset
        return True

    def render(self) -> Array:
        with self._calling("when it was drawn"):
            return np.asarray(self.env.render()[0])
