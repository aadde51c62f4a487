"""Gymnasium envs: one env's steps as flat arrays, and many envs stepped in a plain loop."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rollforge.envs.backends.global_rng import NO_USE, GlobalUse, OwnStreams
from rollforge.envs.backends.state import (
    Layers,
    from_plain,
    random_state,
    saves_itself,
    set_random_state,
    to_plain,
)
from rollforge.envs.base import Array, EnvError, MaskSource, Step, VectorEnv, pack, unpack
from rollforge.envs.errors import CAUGHT, FieldError, blame, blaming, shown
from rollforge.envs.goals import kept_info
from rollforge.envs.info import SUCCESS_KEYS, numbers_in, outcome, stacked
from rollforge.envs.spaces.codec import Codec
from rollforge.envs.spaces.layout import describe
from rollforge.envs.spaces.masks import BESIDE_OBSERVATION, MaskReader, given_mask, require_no_late_mask
from rollforge.envs.wrappers import layers_of

MAX_RECORDED_STEPS = 100_000
_OLD_INTERFACE = "uses the old Gym interface: {}. Port it to Gymnasium, or wrap it with shimmy"

Env = gym.Env[Any, Any]


def _single(value: Any, field: str) -> Any:
    try:
        return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
    except (TypeError, ValueError, RuntimeError):
        remedy = ": sum its parts with a wrapper" * (field == "reward" and hasattr(value, "__len__"))
        raise FieldError(f"gave {shown(value)} as its {field}, which must be one number{remedy}") from None


class RecordedEnv:
    """An env is restored by its own `load_state_dict`, or else by playing its current episode again.

    That needs no help from the env and no pickle. It is exact if the env draws its randomness from
    `self.np_random` or the global generators, and carries nothing else from one episode to the next.

    Args:
        make: Returns the env.
        use: The global generators that it draws from. It gets streams of its own.
    """

    def __init__(self, make: Callable[[], Env], use: GlobalUse = NO_USE) -> None:
        self._make, self._use, self._streams = make, use, OwnStreams(use.names)
        self.index = 0
        """Its number in messages."""
        self.info: Mapping[str, Any] = {}
        """As the latest step or reset returned it."""
        self._seed, self._steps, self._return = 0, 0, 0.0
        self._made_with: int | None = None
        self._generator: Any = None  # the states before this episode; None in the first
        self._streams_before: dict[str, Any] = {}
        self._actions: list[Array] = []
        self._open()

    def _open(self) -> None:
        with self._streams:
            self.env = env = self._make()
        self._codec = Codec(env.observation_space, env.action_space)
        self._masks = MaskReader(env.action_space)
        self._name = env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
        *wrappers, inner = layers_of(env)
        self._replayed = not saves_itself(inner)
        saved = [*wrappers, *[inner] * (not self._replayed)]
        self._layers = Layers(saved) if any(map(saves_itself, saved)) else None

    def _who(self, moment: str) -> str:
        return f"env {self.index} of {self._name}, {moment},"

    def _np_random(self) -> object:
        try:
            return self.env.np_random
        except Exception:  # stepping does not need it, so neither may we
            return None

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
        self._actions, self._return = [], 0.0
        if seed is None:
            self._generator, self._streams_before = (
                random_state(self._np_random()) or {},
                self._streams.states,
            )
        else:
            self._seed, self._steps, self._generator = seed, 0, None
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
        if self._replayed and len(self._actions) < MAX_RECORDED_STEPS:
            self._actions.append(action.copy())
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
        self._return += reward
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

    def state_dict(self) -> dict[str, Any]:
        state = {
            "seed": self._seed,
            "steps": self._steps,
            "generator": to_plain(self._generator),
            "streams": to_plain(self._streams_before),
            "actions": pack(np.array(self._actions)),
            "outcome": pack(np.append(self.observation, self._return)),
        }
        if self._layers:
            with blaming(self._who("when it was saved")):
                state["layers"] = self._layers.state_dict()
            state["now"] = to_plain([self.observation, random_state(self._np_random()), self._streams.states])
            state["mask"] = self._masks.one(self.info.get("action_mask")).tolist()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """The env's own `load_state_dict` is called just after a reset."""
        saved = bool(self._layers and "layers" in state and self._layers.fit(state["layers"]))
        replayed = (self._replayed or "layers" not in state) and self._replay(state)
        if saved and not replayed:
            self.reset(state["seed"])
        if saved and self._layers:
            self.observation, generator, streams = from_plain(state["now"])
            self.info = {"action_mask": state.get("mask") or None}
            with blaming(self._who("when it was restored")), self._streams:
                self._layers.load_state_dict(state["layers"])
                if generator is not None:
                    set_random_state(self._np_random(), generator)
            self._streams.restore(streams)
        self._steps = state.get("steps", self._steps)
        return saved or replayed

    def _replay(self, state: dict[str, Any]) -> bool:
        actions = unpack(state["actions"])
        if len(actions) >= MAX_RECORDED_STEPS:
            return False
        self.reset(state["seed"])
        if state["generator"] is not None:
            if generator := from_plain(state["generator"]):
                set_random_state(self._np_random(), generator)
            self._streams.restore(from_plain(state.get("streams", {})))
            self.reset()
        for action in actions:
            _, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return False
        reached = np.append(self.observation, self._return)
        return np.array_equal(reached, unpack(state["outcome"]), equal_nan=True)

    def close(self) -> None:
        with blaming(self._who("when it was closed")):
            self.env.close()


class InProcessEnvs(VectorEnv):
    """Gymnasium envs in this process: the fastest choice when a step is cheap."""

    backend = "Gymnasium, in process"

    def __init__(
        self,
        make_env: Callable[[], Env],
        num_envs: int,
        use: GlobalUse = NO_USE,
        keep_info: bool = False,
        expects_no_mask: bool = False,
    ) -> None:
        self.expects_no_mask = expects_no_mask
        self._keep_info = keep_info
        self._envs: list[RecordedEnv] = []
        try:
            self._envs.extend(RecordedEnv(make_env, use) for _ in range(num_envs))
        except BaseException:
            self.close()
            raise
        self.num_envs = num_envs
        self.spec = describe(self._envs[0].env)
        self._mask_source: MaskSource | None = None
        self._final_masks: dict[int, Array] = {}

    @property
    def opened_here(self) -> int:
        return self.num_envs

    @property
    def are_distinct(self) -> bool:
        return len({id(env.env.unwrapped) for env in self._envs}) == self.num_envs

    def reset(self, seed: int) -> Array:
        for index, env in enumerate(self._envs, self.first_index):
            env.index = index
        return np.stack([env.reset(seed + i) for i, env in enumerate(self._envs)])

    def step(self, action: Array) -> Step:
        if self.expects_no_mask:
            for env in self._envs:
                require_no_late_mask(env.info)
        results = [env.step(row) for env, row in zip(self._envs, action, strict=True)]
        *columns, numbers = zip(*results, strict=True)
        next_observation, reward, terminated, truncated = map(np.array, columns)
        observation = next_observation.copy()
        infos = np.array([kept_info(env.info) for env in self._envs]) if self._keep_info else None
        info = {"success": np.full(self.num_envs, np.nan), "distance": np.full(self.num_envs, np.nan)}
        for i in np.flatnonzero(terminated | truncated):
            for name, value in outcome(numbers[i]).items():
                info[name][i] = value
            if self._mask_source:
                self._final_masks[int(i)] = self._mask(self._envs[i], self._mask_source)
            observation[i] = self._envs[i].reset()
        reported = stacked(numbers) if any(numbers) else {}
        return Step(
            next_observation, reward, terminated, truncated, observation, info, numbers=reported, infos=infos
        )

    def offered_masks(self) -> dict[MaskSource, Array]:
        """Return each mask that the first env has now beside its observation, as [1, options]."""
        return {source: mask[None] for source, mask in self._envs[0].offered_masks().items()}

    def _mask(self, env: RecordedEnv, source: MaskSource) -> Array:
        return env.action_mask(source, sum(self.spec.action_choices))

    def action_masks(self, source: MaskSource) -> Array:
        self._mask_source, masks = source, [self._mask(env, source) for env in self._envs]
        return np.array([(self._final_masks.pop(i, mask), mask) for i, mask in enumerate(masks)])

    def state_dict(self) -> list[dict[str, Any]]:
        return [env.state_dict() for env in self._envs]

    def load_state_dict(self, state: list[dict[str, Any]]) -> bool:
        if len(state) != self.num_envs or "actions" not in state[0]:
            return False
        return all(env.load_state_dict(part) for env, part in zip(self._envs, state, strict=True))

    def render(self) -> Array:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()
