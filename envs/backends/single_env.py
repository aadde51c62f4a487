"""One Gymnasium env, whose steps come as flat arrays and whose faults are named."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.backends.global_rng import NO_USE, GlobalUse, OwnStreams, tie_spaces_to_numpy
from rollforge.envs.base import Array, EnvError, MaskSource
from rollforge.envs.errors import CAUGHT, FieldError, blame, blaming, shown
from rollforge.envs.info import SUCCESS_KEYS, numbers_in
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.masks import BESIDE_OBSERVATION, MaskReader, given_mask

_OLD_INTERFACE = "uses the old Gym interface: {}. Port it to Gymnasium, or wrap it with shimmy"

Env = gym.Env[Any, Any]


def _single(value: Any, field: str) -> Any:
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        remedy = ": sum its parts with a wrapper" if field == "reward" and hasattr(value, "__len__") else ""
        raise FieldError(f"gave {shown(value)} as its {field}, which must be one number{remedy}") from None


class SingleEnv:
    """Steps one env, and holds what it returns against its spaces.

    Args:
        make: Returns the env.
        use: The global generators that it draws from. It gets streams of its own.
    """

    def __init__(self, make: Callable[[], Env], use: GlobalUse = NO_USE) -> None:
        self._make = make
        self._use = use
        self._streams = OwnStreams(use.names)
        self.index = 0
        """Its number in messages."""
        self.info: Mapping[str, Any] = {}
        """As the latest step or reset returned it."""
        self._steps = 0
        self._made_with: int | None = None
        self._open()

    def _open(self) -> None:
        with self._streams:
            self.env = env = self._make()
        tie_spaces_to_numpy(env)
        self._codec = Codec(env.observation_space, env.action_space)
        self._masks = MaskReader(env.action_space)
        self._name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__

    def _who(self, moment: str) -> str:
        return f"env {self.index} of {self._name}, {moment},"

    def _observe(self, observation: Any, info: Any) -> None:
        self.observation = self._codec.encode_observation(observation)
        if not (info is None or isinstance(info, dict | Mapping)):
            raise FieldError(f"gave {shown(info)} as its info, which must be a dict")
        self.info = info or {}

    def _seed_streams(self, seed: int) -> None:
        if self._use.when_made and self._made_with != seed:  # what its constructor drew must follow the seed
            self.close()
            self._streams.seed(seed + 2**31)
            self._open()
            self._made_with = seed
        self._streams.seed(seed)

    def reset(self, seed: int | None = None) -> Array:
        if seed is not None:
            self._steps = 0
            self._seed_streams(seed)
        try:
            with self._streams:
                result = self.env.reset(seed=seed)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
                raise FieldError(_OLD_INTERFACE.format("reset() returns no info"))
            self._observe(*result)
        except CAUGHT as error:
            old = isinstance(error, TypeError) and any(
                f"argument '{x}'" in str(error) for x in ("seed", "options")
            )
            cause = FieldError(_OLD_INTERFACE.format("reset() takes no seed")) if old else error
            moment = f"at the reset after its step {self._steps}" if self._steps else "at its first reset"
            raise blame(cause, self._who(moment))  # noqa: B904
        return self.observation

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, float]]:
        """Return the observation, the reward, both flags, and the numbers in the `info`."""
        self._steps += 1
        try:
            shaped = self._codec.decode_action(action)
            if self._use.names:
                with self._streams:
                    result = self.env.step(shaped)
            else:
                result = self.env.step(shaped)
            return self._read(result)
        except CAUGHT as error:
            old = isinstance(error, ValueError) and "expected 5, got 4" in str(error)
            cause = FieldError(_OLD_INTERFACE.format("step() returns four values")) if old else error
            raise blame(cause, self._who(f"at its step {self._steps}"))  # noqa: B904

    def _read(self, result: Any) -> tuple[Array, float, bool, bool, dict[str, float]]:
        observation, reward, terminated, truncated, info = result
        self._observe(observation, info)
        if type(reward) is not float:
            reward = _single(reward, "reward")
        if type(terminated) is not bool:
            terminated = terminated is not None and bool(_single(terminated, "terminated"))
        if type(truncated) is not bool:
            truncated = truncated is not None and bool(_single(truncated, "truncated"))
        numbers = numbers_in(self.info) if self.info else {}
        if terminated or truncated or self._steps == 1:
            for key in [key for key in SUCCESS_KEYS if self.info.get(key) is not None][:1]:
                numbers[key] = _single(self.info[key], f"info[{key!r}]")
        return self.observation, reward, terminated, truncated, numbers

    def _mask(self, source: MaskSource) -> Array:
        try:
            return self._masks.one(given_mask(self.env, self.info, source))
        except CAUGHT as error:
            raise blame(error, self._who(f"asked for its action mask after its step {self._steps}"))  # noqa: B904

    def offered_masks(self) -> dict[MaskSource, Array]:
        """Return each mask that the env has now, beside its observation."""
        return {source: mask for source in BESIDE_OBSERVATION if len(mask := self._mask(source))}

    def action_mask(self, source: MaskSource, size: int) -> Array:
        """Return the options that are allowed now. A step without a mask allows all."""
        mask = self._mask(source)
        if len(mask) not in (0, size):
            raise EnvError(f"the action mask has {len(mask)} entries, but the actions have {size} options")
        return mask if len(mask) else np.ones(size, bool)

    def render(self) -> Array:
        with blaming(self._who("when it was drawn")):
            return np.asarray(self.env.render())

    def close(self) -> None:
        with blaming(self._who("when it was closed")):
            self.env.close()
